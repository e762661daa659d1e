//! Java's JSON dialect, as an adapter around `serde_json`.
//!
//! fastjson writes integer keys bare (`{0:"a"}`), objects as keys (`{{"queueId":0}:7}`), and
//! `{"$ref":"$.path"}` for an object that it has written before. It also reads a quoted number
//! as a number, which some clients rely on. We read all of these and write the first two.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::str::FromStr;

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::ser::Formatter;
use serde_json::{Error, Value};

/// All `$ref`s of a document together may add this much to it, by [`weight`].
const MAX_REFERENCED_BYTES: usize = 32 << 20;
const MAX_PATH_BYTES: usize = 4096;

pub fn from_slice<T: DeserializeOwned>(json: &[u8]) -> Result<T, Error> {
    if memchr::memmem::find(json, b"\"$ref\"").is_none() {
        // Most documents have no bare key. As text, their strings are not checked one by one.
        let standard = str::from_utf8(json).ok().and_then(|text| serde_json::from_str(text).ok());
        return standard.map_or_else(|| serde_json::from_slice(&quote_keys(json)), Ok);
    }
    let mut root: Value = serde_json::from_slice(&quote_keys(json))?;
    let (mut targets, mut budget) = (Vec::new(), MAX_REFERENCED_BYTES);
    let mut paths = Vec::new();
    each_reference(&mut root, 0, &mut |_, path, depth| {
        paths.push((path, depth));
        Ok(())
    })?;
    for (path, depth) in paths.iter().rev() {
        targets.push(resolve(&root, path, *depth, &mut budget)?);
    }
    each_reference(&mut root, 0, &mut |reference, _, _| {
        *reference = targets.pop().unwrap_or_default();
        Ok(())
    })?;
    serde_json::from_value(root)
}

/// For a peer's text. Three bytes of it can stand for an object that takes hundreds in memory.
pub fn check_size(json: &[u8], max_objects: usize) -> Result<(), Error> {
    let max_values = 8 * max_objects;
    let count = |byte| memchr::memchr_iter(byte, json).count();
    if count(b'{') + count(b'[') > max_objects || count(b',') > max_values {
        return Err(Error::custom(format!(
            "it has more than {max_objects} objects and lists, or {max_values} values"
        )));
    }
    Ok(())
}

/// About how many bytes of memory a value takes.
pub fn weight(value: &Value) -> usize {
    size_of::<Value>()
        + match value {
            Value::Array(items) => 128 + items.iter().map(weight).sum::<usize>(),
            Value::Object(members) if !members.is_empty() => {
                640 + members
                    .iter()
                    .map(|(key, value)| 64 + key.len() + weight(value))
                    .sum::<usize>()
            }
            Value::String(text) => text.len(),
            _ => 0,
        }
}

/// Compact text with bare integer keys, which every RocketMQ release and client reads.
pub fn to_vec<T: Serialize + ?Sized>(value: &T) -> Result<Vec<u8>, Error> {
    let mut json = Vec::with_capacity(256);
    value.serialize(&mut serde_json::Serializer::with_formatter(&mut json, BareKeys::default()))?;
    Ok(json)
}

/// Turns every key that is not a string into one. Malformed text is left for the parser to name.
fn quote_keys(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut out, mut copied) = (Vec::new(), 0);
    let mut in_object = Vec::new();
    let (mut at, mut expects_key) = (0, false);
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => at = closing_quote(json, at),
            b'}' | b']' => drop(in_object.pop()),
            b',' => {}
            _ if byte.is_ascii_whitespace() => {
                at += 1;
                continue;
            }
            _ if expects_key => {
                let end = key_end(json, at);
                out.extend_from_slice(&json[copied..at]);
                let key = String::from_utf8_lossy(json[at..end].trim_ascii());
                out.extend_from_slice(Value::from(key).to_string().as_bytes());
                (copied, at, expects_key) = (end, end, false);
                continue;
            }
            b'{' | b'[' => in_object.push(byte == b'{'),
            _ => {}
        }
        expects_key = matches!(byte, b'{' | b',') && in_object.last() == Some(&true);
        at += 1;
    }
    if out.is_empty() {
        return Cow::Borrowed(json);
    }
    out.extend_from_slice(&json[copied..]);
    Cow::Owned(out)
}

fn closing_quote(json: &[u8], opening: usize) -> usize {
    let mut at = opening + 1;
    while let Some(step) = json.get(at..).and_then(|rest| memchr::memchr2(b'"', b'\\', rest)) {
        if json[at + step] == b'"' {
            return at + step;
        }
        at += step + 2;
    }
    json.len()
}

/// Where the colon is that ends the key starting at `at`.
fn key_end(json: &[u8], mut at: usize) -> usize {
    let mut depth = 0_usize;
    while let Some(&byte) = json.get(at) {
        match byte {
            b'"' => at = closing_quote(json, at),
            b'{' => depth += 1,
            b'}' => depth = depth.saturating_sub(1),
            b':' if depth == 0 => return at,
            _ => {}
        }
        at += 1;
    }
    json.len()
}

/// Shows `visit` each `$ref` in `value`, with its path and its depth.
fn each_reference(
    value: &mut Value,
    depth: usize,
    visit: &mut dyn FnMut(&mut Value, String, usize) -> Result<(), Error>,
) -> Result<(), Error> {
    if let Some(path) = value.get("$ref").and_then(Value::as_str).map(str::to_owned) {
        return visit(value, path, depth);
    }
    let descend = |child| each_reference(child, depth + 1, visit);
    match value {
        Value::Array(items) => items.iter_mut().try_for_each(descend),
        Value::Object(members) => members.values_mut().try_for_each(descend),
        _ => Ok(()),
    }
}

/// A copy of what `path` names, with no `$ref` left in it.
fn resolve(root: &Value, path: &str, depth: usize, budget: &mut usize) -> Result<Value, Error> {
    let target =
        follow(root, path).ok_or_else(|| Error::custom(format!("$ref {path:?} names nothing")))?;
    *budget = budget
        .checked_sub(weight(target))
        .filter(|_| depth < 128)
        .ok_or_else(|| Error::custom("$ref expands without end"))?;
    let mut copy = target.clone();
    each_reference(&mut copy, depth + 1, &mut |reference, path, depth| {
        resolve(root, &path, depth, budget).map(|target| *reference = target)
    })?;
    Ok(copy)
}

/// Follows a path such as `$.table.a\-b[2]`, where a backslash protects the next character.
fn follow<'a>(root: &'a Value, path: &str) -> Option<&'a Value> {
    if path.len() > MAX_PATH_BYTES {
        return None;
    }
    let mut steps: Vec<String> = Vec::new();
    let mut characters = path.strip_prefix('$')?.chars();
    while let Some(character) = characters.next() {
        match character {
            '.' | '[' => steps.push(String::new()),
            ']' => {}
            '\\' => steps.last_mut()?.push(characters.next()?),
            other => steps.last_mut()?.push(other),
        }
    }
    steps.iter().try_fold(root, |value, step| match value {
        Value::Array(items) => items.get(step.parse::<usize>().ok()?),
        _ => value.get(step),
    })
}

/// Holds back a key's opening quote until the key turns out to be text.
#[derive(Default)]
struct BareKeys {
    at_key: bool,
    wrote_digits: bool,
}

impl BareKeys {
    fn open_text_key<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if std::mem::take(&mut self.at_key) { out.write_all(b"\"") } else { Ok(()) }
    }

    fn write_integer<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        value: impl itoa::Integer,
    ) -> io::Result<()> {
        self.wrote_digits = std::mem::take(&mut self.at_key);
        out.write_all(itoa::Buffer::new().format(value).as_bytes())
    }
}

impl Formatter for BareKeys {
    fn begin_object_key<W: Write + ?Sized>(&mut self, out: &mut W, first: bool) -> io::Result<()> {
        self.at_key = true;
        if first { Ok(()) } else { out.write_all(b",") }
    }

    fn begin_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        if self.at_key { Ok(()) } else { out.write_all(b"\"") }
    }

    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        self.open_text_key(out)?;
        out.write_all(text.as_bytes())
    }

    fn write_char_escape<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        escape: serde_json::ser::CharEscape,
    ) -> io::Result<()> {
        self.open_text_key(out)?;
        serde_json::ser::CompactFormatter.write_char_escape(out, escape)
    }

    fn end_string<W: Write + ?Sized>(&mut self, out: &mut W) -> io::Result<()> {
        self.open_text_key(out)?;
        if std::mem::take(&mut self.wrote_digits) { Ok(()) } else { out.write_all(b"\"") }
    }

    fn write_i32<W: Write + ?Sized>(&mut self, out: &mut W, value: i32) -> io::Result<()> {
        self.write_integer(out, value)
    }

    fn write_u32<W: Write + ?Sized>(&mut self, out: &mut W, value: u32) -> io::Result<()> {
        self.write_integer(out, value)
    }

    fn write_i64<W: Write + ?Sized>(&mut self, out: &mut W, value: i64) -> io::Result<()> {
        self.write_integer(out, value)
    }

    fn write_u64<W: Write + ?Sized>(&mut self, out: &mut W, value: u64) -> io::Result<()> {
        self.write_integer(out, value)
    }

    /// fastjson has no byte arrays, so [`ObjectKeyed`] uses this as its way out for finished text.
    fn write_byte_array<W: Write + ?Sized>(&mut self, out: &mut W, json: &[u8]) -> io::Result<()> {
        out.write_all(json)
    }
}

/// A map whose keys are objects. Only [`to_vec`] can write it.
#[derive(Debug, Clone, PartialEq)]
pub struct ObjectKeyed<K, V>(pub BTreeMap<K, V>);

impl<K, V> Default for ObjectKeyed<K, V> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<K: Serialize, V: Serialize> Serialize for ObjectKeyed<K, V> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let members =
            self.0.iter().map(|(key, value)| Ok([to_vec(key)?, to_vec(value)?].join(&b':')));
        let members =
            members.collect::<Result<Vec<_>, Error>>().map_err(serde::ser::Error::custom)?;
        serializer.serialize_bytes(&[b"{", &members.join(&b',')[..], b"}"].concat())
    }
}

impl<'de, K: DeserializeOwned + Ord, V: Deserialize<'de>> Deserialize<'de> for ObjectKeyed<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let members = BTreeMap::<String, V>::deserialize(deserializer)?.into_iter();
        let members = members.map(|(key, value)| Ok((serde_json::from_str(&key)?, value)));
        members.collect::<Result<_, Error>>().map(Self).map_err(D::Error::custom)
    }
}

/// For `deserialize_with`: a value that may come as a string or as a number, or be null.
pub fn coerced<'de, D: Deserializer<'de>, T: FromStr + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    let text = match Value::deserialize(deserializer)? {
        Value::Null => return Ok(T::default()),
        Value::String(text) => text,
        other => other.to_string(),
    };
    text.parse().map_err(|_| D::Error::custom(format!("cannot read the value {text:?}")))
}

/// For `deserialize_with`: null, which Go writes for an empty list, reads as the default.
pub fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(
    deserializer: D,
) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_integer_keys_are_written_bare() {
        let value = (
            BTreeMap::from([(-1_i64, 7_u64)]),
            BTreeMap::from([("", "x"), ("\"1", ""), ("2", "y")]),
        );
        assert_eq!(to_vec(&value).unwrap(), br#"[{-1:7},{"":"x","\"1":"","2":"y"}]"#);
    }

    #[test]
    fn bare_keys_are_read_and_look_alikes_in_strings_are_left_alone() {
        let value: Value =
            from_slice(b"{\"a\":\"{0:\\\",1:\",\n\t\"b\":{0:[1,2], 1 :{}}}").unwrap();
        assert_eq!(value, json!({"a": "{0:\",1:", "b": {"0": [1, 2], "1": {}}}));
    }

    #[test]
    fn objects_work_as_keys() {
        let key = |id: &str| BTreeMap::from([("id".to_owned(), id.to_owned())]);
        let table = ObjectKeyed(BTreeMap::from([(key("a:}"), 1), (key("b"), 2)]));
        let json = to_vec(&table).unwrap();
        assert_eq!(json, br#"{{"id":"a:}"}:1,{"id":"b"}:2}"#);
        assert_eq!(from_slice::<ObjectKeyed<_, i32>>(&json).unwrap(), table);
    }

    #[test]
    fn references_are_followed_but_not_for_ever() {
        let value: Value = from_slice(br#"{"a-b":[{"x":1}],"c":{"$ref":"$.a\\-b[0]"}}"#).unwrap();
        assert_eq!(value["c"], json!({"x": 1}));
        for endless in [r#"{"a":{"$ref":"$"}}"#, r#"{"a":{"$ref":"$.a"}}"#] {
            assert!(from_slice::<Value>(endless.as_bytes()).is_err());
        }
    }

    #[test]
    fn text_cut_anywhere_is_an_error() {
        let json = br#"{"t":{{"q":"\\"}:{0:1}}}"#;
        assert!(from_slice::<Value>(json).is_ok());
        assert!((0..json.len()).all(|len| from_slice::<Value>(&json[..len]).is_err()));
    }
}
