//! Searching eight bytes at a time, in line. The runs in headers and properties are too short to
//! pay for a call to `memchr`.

const LOW_BITS: u64 = u64::MAX / 0xFF;
pub(super) const TOP_BITS: u64 = LOW_BITS << 7;

/// A little-endian word with the top bit set in each byte that was `wanted`.
#[inline(always)]
pub(super) fn marks_of(word: [u8; 8], wanted: u8) -> u64 {
    let difference = u64::from_le_bytes(word) ^ (LOW_BITS * u64::from(wanted));
    !(((difference & !TOP_BITS) + !TOP_BITS) | difference) & TOP_BITS
}

/// Where the first of `wanted` is.
#[inline(always)]
pub fn position_of<const N: usize>(bytes: &[u8], wanted: [u8; N]) -> Option<usize> {
    let (words, rest) = bytes.as_chunks();
    for (index, word) in words.iter().enumerate() {
        let found = wanted.into_iter().fold(0, |found, byte| found | marks_of(*word, byte));
        if found != 0 {
            return Some(8 * index + found.trailing_zeros() as usize / 8);
        }
    }
    rest.iter().position(|byte| wanted.contains(byte)).map(|at| 8 * words.len() + at)
}
