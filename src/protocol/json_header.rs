//! The JSON form of a header: one object of scalars, and `extFields`, which is another.
//!
//! It has a reader of its own because every stock send comes this way, and `serde_json` spent a
//! third of a send's time on it. Like Java's reader, it takes numbers for text and the reverse.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::decode::{FrameError, MAX_FIELDS};
use super::{Frame, Language};
use crate::message::position_of;

pub fn read(text: &str) -> Result<Frame<'_>, FrameError> {
    let (mut reader, mut frame, mut has_code) = (Reader { text, at: 0 }, Frame::default(), false);
    let mut too_many_fields = false;
    let read = reader.object(|reader, key| {
        match &*key {
            "code" => (frame.code, has_code) = (reader.number()?, true),
            "flag" => frame.envelope.flag = reader.number()?,
            "opaque" => frame.envelope.opaque = reader.number()?,
            "version" => frame.version = reader.number()?,
            "remark" => frame.remark = reader.scalar()?.unwrap_or_default(),
            "language" => {
                let language = reader.scalar()?.unwrap_or_default();
                frame.language =
                    language.parse().map_or_else(|_| Language::named(&language), Language);
            }
            "extFields" if reader.peek()? == b'{' => {
                let fields = &mut frame.fields.0;
                fields.reserve(16);
                reader.object(|reader, name| {
                    too_many_fields = fields.len() == MAX_FIELDS;
                    if let Some(value) = reader.scalar().filter(|_| !too_many_fields)? {
                        fields.push((name, value));
                    }
                    Some(())
                })?;
            }
            _ => reader.skip_value()?,
        }
        Some(())
    });
    match read {
        Some(()) if has_code && reader.peek().is_none() => Ok(frame),
        _ if too_many_fields => Err(FrameError::TooManyFields),
        _ => Err(FrameError::Json(reader.at)),
    }
}

/// Each method gives `None` for text that is not what it reads.
struct Reader<'a> {
    text: &'a str,
    at: usize,
}

impl<'a> Reader<'a> {
    /// The next byte that is not white space.
    #[inline(always)]
    fn peek(&mut self) -> Option<u8> {
        loop {
            match *self.text.as_bytes().get(self.at)? {
                byte if byte.is_ascii_whitespace() => self.at += 1,
                byte => return Some(byte),
            }
        }
    }

    #[inline(always)]
    fn eat(&mut self, wanted: u8) -> Option<()> {
        (self.peek()? == wanted).then(|| self.at += 1)
    }

    /// `member` is given each key, and must read its value.
    #[inline(always)]
    fn object(
        &mut self,
        mut member: impl FnMut(&mut Self, Cow<'a, str>) -> Option<()>,
    ) -> Option<()> {
        self.eat(b'{')?;
        if self.eat(b'}').is_some() {
            return Some(());
        }
        loop {
            let key = self.string()?;
            self.eat(b':')?;
            member(self, key)?;
            if self.eat(b',').is_none() {
                return self.eat(b'}');
            }
        }
    }

    /// A string, number or boolean as its text; null as `Some(None)`.
    #[inline(always)]
    fn scalar(&mut self) -> Option<Option<Cow<'a, str>>> {
        if self.peek()? == b'"' {
            return self.string().map(Some);
        }
        let rest = self.text.get(self.at..)?;
        let word = &rest[..rest
            .bytes()
            .take_while(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(byte))
            .count()];
        self.at += word.len();
        match word.as_bytes() {
            b"null" => Some(None),
            b"true" | b"false" | [b'-' | b'0'..=b'9', ..] => Some(Some(word.into())),
            _ => None,
        }
    }

    fn number(&mut self) -> Option<i32> {
        self.scalar()?.map_or(Some(0), |text| text.parse().ok())
    }

    fn skip_value(&mut self) -> Option<()> {
        if !b"{[".contains(&self.peek()?) {
            return self.scalar().map(drop);
        }
        let mut values =
            serde_json::Deserializer::from_str(self.text.get(self.at..)?).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        self.at += values.byte_offset();
        Some(())
    }

    #[inline(always)]
    fn string(&mut self) -> Option<Cow<'a, str>> {
        self.eat(b'"')?;
        let (run, is_last) = self.run()?;
        if is_last { Some(run.into()) } else { self.escaped_string(run).map(Cow::Owned) }
    }

    /// The text up to the next quote or backslash, and whether it was a quote.
    #[inline(always)]
    fn run(&mut self) -> Option<(&'a str, bool)> {
        let (bytes, start) = (self.text.as_bytes(), self.at);
        let end = start + position_of(bytes.get(start..)?, *br#""\"#)?;
        self.at = end + 1;
        Some((self.text.get(start..end)?, bytes[end] == b'"'))
    }

    /// The rest of a string, after `first` and the backslash that ended it.
    fn escaped_string(&mut self, first: &str) -> Option<String> {
        let mut text = String::with_capacity(first.len() + 256);
        text.push_str(first);
        loop {
            let escape = *self.text.as_bytes().get(self.at)?;
            self.at += 1;
            text.push(match escape {
                b'u' => self.code_point()?,
                b'"' | b'\\' | b'/' => escape.into(),
                b'b' => '\u{8}',
                b'f' => '\u{c}',
                b'n' => '\n',
                b'r' => '\r',
                b't' => '\t',
                _ => return None,
            });
            let (run, is_last) = self.run()?;
            text.push_str(run);
            if is_last {
                return Some(text);
            }
        }
    }

    fn code_point(&mut self) -> Option<char> {
        let unit_at = |at: usize| {
            let digits = self.text.as_bytes().get(at..at + 4)?;
            digits.iter().try_fold(0, |unit, digit| {
                Some(unit << 4 | char::from(*digit).to_digit(16)? as u16)
            })
        };
        let first = unit_at(self.at)?;
        if let Some(character) = char::from_u32(first.into()) {
            self.at += 4;
            return Some(character);
        }
        let second = unit_at(self.at + 6)
            .filter(|_| self.text.as_bytes().get(self.at + 4..self.at + 6) == Some(b"\\u"));
        let pair = char::decode_utf16([first].into_iter().chain(second)).next()?.ok();
        self.at += if pair.is_some() { 10 } else { 4 };
        Some(pair.unwrap_or(char::REPLACEMENT_CHARACTER))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::json;

    use super::*;

    #[test]
    fn loose_forms_are_read() {
        let text = r#" {"new":[{"a":"}"}], "code":"10", "language":1, "remark":null,
            "extFields":{"n":-5,"b":true,"gone":null,"s":"\ud83d\ude00\ud83d\u0041\/"}}
        "#;
        let frame = read(text).unwrap();
        assert_eq!((frame.code, frame.language.name(), &*frame.remark), (10, "CPP", ""));
        let values = ["n", "b", "gone", "s"].map(|name| frame.fields.get(name));
        assert_eq!(values, [Some("-5"), Some("true"), None, Some("😀\u{FFFD}A/")]);
    }

    #[test]
    fn what_is_not_one_whole_header_is_refused() {
        let whole = r#"{"code":1,"extFields":{"é":"\u00e9\\"}}"#;
        assert!(read(whole).is_ok());
        let cut = whole.char_indices().map(|(at, _)| &whole[..at]);
        for text in cut.chain([
            "{}",
            r#"{"code":1}x"#,
            r#"{"code":1,}"#,
            r#"{"code":x}"#,
            r#"{"code":1,"a":"\é"}"#,
        ]) {
            assert!(read(text).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn it_reads_what_serde_json_writes(
            fields in prop::collection::btree_map("(?s).{0,20}", r#"(?s)(.|["\\\x00-\x1f]){0,40}"#, 0..8),
            opaque: i32,
            pretty: bool,
        ) {
            let header = json!({"code": 310, "opaque": opaque, "extFields": fields});
            let text = if pretty { format!("{header:#}") } else { header.to_string() };
            let frame = read(&text).unwrap();
            let read: BTreeMap<_, _> = frame.fields.0.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
            prop_assert_eq!((frame.envelope.opaque, read), (opaque, fields));
        }
    }
}
