//! Message properties: `name 0x01 value 0x02`, repeated. The last `0x02` may be missing.

use std::str::FromStr;

use super::bytewise::{marks_of, position_of};

pub const TAGS: &str = "TAGS";
pub const KEYS: &str = "KEYS";
pub const UNIQUE_KEY: &str = "UNIQ_KEY";
pub const WAIT: &str = "WAIT";
pub const DELAY_LEVEL: &str = "DELAY";
pub const REAL_TOPIC: &str = "REAL_TOPIC";
pub const REAL_QUEUE_ID: &str = "REAL_QID";
pub const RETRY_TOPIC: &str = "RETRY_TOPIC";
pub const ORIGIN_MESSAGE_ID: &str = "ORIGIN_MESSAGE_ID";
pub const CLUSTER: &str = "CLUSTER";
pub const REGION: &str = "MSG_REGION";
pub const TRACE_ON: &str = "TRACE_ON";
pub const POP_HANDLE: &str = "POP_CK";
pub const TRANSACTIONAL: &str = "TRAN_MSG";
pub const TIMER_DELAY_SEC: &str = "TIMER_DELAY_SEC";
pub const TIMER_DELAY_MS: &str = "TIMER_DELAY_MS";
pub const TIMER_DELIVER_MS: &str = "TIMER_DELIVER_MS";
pub const TIMER_SLOT_MS: &str = "TIMER_OUT_MS";
/// Ours, and only on a waiting record: the slot alone does not say which millisecond.
pub const TIMER_DUE_MS: &str = "TIMER_DUE_MS";
pub const TIMER_ENQUEUE_MS: &str = "TIMER_ENQUEUE_MS";
pub const TIMER_DEQUEUE_MS: &str = "TIMER_DEQUEUE_MS";
pub const TIMER_ROLLS: &str = "TIMER_ROLL_TIMES";
pub const TIMER_RECALLS: &str = "TIMER_DEL_UNIQKEY";
pub const PRODUCER_GROUP: &str = "PGROUP";
pub const TRANSACTION_ID: &str = "__transactionId__";
pub const TRANSACTION_CHECKS: &str = "TRANSACTION_CHECK_TIMES";
pub const CHECK_IMMUNITY_SEC: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
pub const FIRST_HALF_OFFSET: &str = "TRAN_PREPARED_QUEUE_OFFSET";
pub const FIRST_POP_MS: &str = "1ST_POP_TIME";
pub const ORIGIN_GROUP: &str = "ORIGIN_GROUP";
pub const REPLY_TO: &str = "REPLY_TO_CLIENT";
pub const REPLY_PUSHED_MS: &str = "PUSH_REPLY_TIME";
pub const SHARDING_KEY: &str = "__SHARDINGKEY";
pub const LIGHT_OFFSETS: &str = "INNER_MULTI_QUEUE_OFFSET";
pub const PRIORITY: &str = "_SYS_MSG_PRIORITY_";
pub const LIGHT_QUEUES: &str = "INNER_MULTI_DISPATCH";
pub const LITE_TOPIC: &str = "__LITE_TOPIC";
pub const RECORD_CRC: &str = "__CRC32#";

/// Java's limit, less the 20 bytes of the record checksum.
pub const MAX_LEN: usize = i16::MAX as usize - 20;
pub(super) const NAME_END: u8 = 1;
pub(super) const VALUE_END: u8 = 2;

/// A view of encoded properties.
#[derive(Debug, Clone, Copy, Default)]
pub struct Properties<'a>(pub &'a [u8]);

impl<'a> Properties<'a> {
    /// What lies between one `VALUE_END` and the next. It marks all of those in eight bytes at once,
    /// so that no search waits for the one before.
    #[inline(always)]
    fn pairs(self) -> impl Iterator<Item = &'a [u8]> {
        let (bytes, mut start, mut next_word, mut ends) = (self.0, 0, 0, 0_u64);
        std::iter::from_fn(move || {
            while ends == 0 {
                let word = match bytes.get(next_word..)? {
                    rest if let Some(word) = rest.first_chunk() => *word,
                    rest => std::array::from_fn(|at| rest.get(at).copied().unwrap_or(VALUE_END)),
                };
                (ends, next_word) = (marks_of(word, VALUE_END), next_word + 8);
            }
            let end = next_word - 8 + ends.trailing_zeros() as usize / 8;
            ends &= ends - 1;
            bytes.get(std::mem::replace(&mut start, end + 1)..end)
        })
    }

    /// Every name and value. Like Java, it passes over a pair that lacks either.
    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        self.pairs().filter_map(|pair| {
            let (name, rest) = pair.split_at(position_of(pair, [NAME_END])?);
            (!name.is_empty() && rest.len() > 1).then(|| (name, &rest[1..]))
        })
    }

    /// The values of several names in one pass. The last of a repeated name wins, as in Java.
    #[inline(always)]
    pub fn pick<const N: usize>(self, names: [&str; N]) -> [Option<&'a [u8]>; N] {
        let mut values = [None; N];
        for pair in self.pairs() {
            for (wanted, value) in names.iter().zip(&mut values) {
                if let Some((name, [NAME_END, rest @ ..])) = pair.split_at_checked(wanted.len())
                    && name == wanted.as_bytes()
                    && !rest.is_empty()
                {
                    *value = Some(rest);
                }
            }
        }
        values
    }

    pub fn get(self, name: &str) -> Option<&'a str> {
        let [value] = self.pick([name]);
        str::from_utf8(value?).ok()
    }

    /// The value read as a `T`, or `None` if it is absent or not one.
    pub fn parse<T: FromStr>(self, name: &str) -> Option<T> {
        self.get(name)?.parse().ok()
    }
}

/// Properties being put together for a new record.
///
/// Invariant: it never holds a record checksum, which is true only of the record that it came in.
#[derive(Debug, Clone, Default)]
pub struct PropertyList(Vec<u8>);

impl PropertyList {
    pub fn copy_of(source: Properties<'_>, without: &[&str]) -> Self {
        let mut list = Self::default();
        list.fill(source, without);
        list
    }

    /// Like [`PropertyList::copy_of`], in the buffer that it has.
    pub fn fill(&mut self, source: Properties<'_>, without: &[&str]) {
        self.clear_for(source);
        for (name, value) in source.iter() {
            if !without.iter().any(|unwanted| unwanted.as_bytes() == name) {
                self.push(name, value);
            }
        }
    }

    /// Empties it, and makes room for `source` and a few more.
    pub fn clear_for(&mut self, source: Properties<'_>) {
        self.0.clear();
        self.0.reserve(source.0.len() + 128);
    }

    /// Adds a pair whose name is not yet in the list.
    #[inline]
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: impl AsRef<[u8]>) {
        let (name, value) = (name.as_ref(), value.as_ref());
        if name != RECORD_CRC.as_bytes() && !value.is_empty() {
            self.0.extend_from_slice(name);
            self.0.push(NAME_END);
            self.0.extend_from_slice(value);
            self.0.push(VALUE_END);
        }
    }

    /// For a note that a copy can do without, which must not make the copy impossible to store.
    pub fn push_if_room(&mut self, name: &str, value: impl AsRef<[u8]>) {
        if self.0.len() + name.len() + value.as_ref().len() + 2 <= MAX_LEN {
            self.push(name, value);
        }
    }
    /// Adds a pair, in place of any of that name.
    pub fn set(&mut self, name: &str, value: impl AsRef<[u8]>) {
        self.remove(name);
        self.push(name, value);
    }

    pub fn remove(&mut self, name: &str) {
        if self.view().pick([name]) != [None] {
            *self = Self::copy_of(self.view(), &[name]);
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn view(&self) -> Properties<'_> {
        Properties(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn half_pairs_are_passed_over_and_the_last_separator_is_optional() {
        let text = Properties(b"\x01v\x02empty\x01\x02bare\x02a\x011\x02a\x012\x01x");
        assert_eq!(text.iter().count(), 2);
        assert_eq!(text.get("a"), Some("2\x01x"));
    }

    #[test]
    fn pairs_are_found_wherever_they_lie() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let bytes: Vec<_> =
                (0..random.u8(..40)).map(|_| b"\x01\x02\x03\x82aaa"[random.usize(..7)]).collect();
            let expected: Vec<_> = bytes
                .split(|byte| *byte == VALUE_END)
                .filter_map(|pair| {
                    let at = pair.iter().position(|byte| *byte == NAME_END)?;
                    (at > 0 && at + 1 < pair.len()).then(|| (&pair[..at], &pair[at + 1..]))
                })
                .collect();
            assert_eq!(Properties(&bytes).iter().collect::<Vec<_>>(), expected);
            let last = expected.iter().rfind(|(name, _)| name == b"a").map(|(_, value)| *value);
            assert_eq!(Properties(&bytes).pick(["a"]), [last]);
        }
    }

    #[test]
    fn a_copy_never_carries_the_checksum_of_its_source() {
        let source = Properties(b"a\x011\x02__CRC32#\x011234567890\x02b\x012");
        assert_eq!(PropertyList::copy_of(source, &["a"]).view().0, b"b\x012\x02");
    }
}
