//! Bytes to frames. All integers are big-endian.
//!
//! ```text
//! length of the rest: u32 | encoding: u8 | header length: u24 | header | body
//!
//! binary header: code: i16 | language: u8 | version: i16 | opaque: i32 | flag: i32
//!                | u32 + remark | u32 + fields, each: u16 + name | u32 + value
//! ```

use std::borrow::Cow;
use std::fmt;

use bytes::{Buf, TryGetError};
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

use super::{Encoding, Envelope, Fields, Frame, Language};

/// Java's limit, which counts the length prefix.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Real headers have about twenty.
const MAX_FIELDS: usize = 256;

/// After any of these the stream cannot be trusted, so the connection ends.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes exceeds the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("the peer speaks TLS, which is not supported")]
    Tls,
    #[error("the lengths in a frame do not add up")]
    Lengths,
    #[error("unknown header encoding {0}")]
    Encoding(u8),
    #[error("a header has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("bad JSON header: {0}")]
    Json(#[from] serde_json::Error),
}

impl From<TryGetError> for FrameError {
    fn from(_: TryGetError) -> Self {
        Self::Lengths
    }
}

/// Takes the first frame off `input`, or nothing if it has not wholly arrived.
pub fn decode<'a>(input: &mut &'a [u8]) -> Result<Option<Frame<'a>>, FrameError> {
    let Some(prefix) = input.first_chunk() else { return Ok(None) };
    let len = u32::from_be_bytes(*prefix) as usize + 4;
    if len > MAX_FRAME_BYTES {
        return Err(if prefix.starts_with(&[0x16, 3]) {
            FrameError::Tls
        } else {
            FrameError::TooLarge(len)
        });
    }
    let Some(frame) = input.split_off(..len) else { return Ok(None) };
    let mut rest = &frame[4..];
    let (encoding, header_len) = (rest.try_get_u8()?, rest.try_get_uint(3)?);
    let header = take(&mut rest, header_len as usize)?;
    let frame = match encoding {
        0 => match str::from_utf8(header) {
            Ok(text) => json_header(text)?,
            // Java stores such text with replacement characters, so its clients may send it.
            Err(_) => json_header(&String::from_utf8_lossy(header))?.into_owned(),
        },
        1 => binary_header(header)?,
        other => return Err(FrameError::Encoding(other)),
    };
    Ok(Some(Frame { body: rest.into(), ..frame }))
}

fn take<'a>(bytes: &mut &'a [u8], len: usize) -> Result<&'a [u8], FrameError> {
    bytes.split_off(..len).ok_or(FrameError::Lengths)
}

fn take_text<'a>(bytes: &mut &'a [u8], prefix_len: usize) -> Result<Cow<'a, str>, FrameError> {
    let len = bytes.try_get_uint(prefix_len)?;
    Ok(String::from_utf8_lossy(take(bytes, len as usize)?))
}

fn binary_header(mut bytes: &[u8]) -> Result<Frame<'_>, FrameError> {
    let (code, language) = (bytes.try_get_i16()?.into(), Language(bytes.try_get_u8()?));
    let version = bytes.try_get_i16()?.into();
    let envelope = Envelope {
        encoding: Encoding::Binary,
        opaque: bytes.try_get_i32()?,
        flag: bytes.try_get_i32()?,
    };
    let remark = take_text(&mut bytes, 4)?;
    let fields_len = bytes.try_get_u32()?;
    let mut bytes = take(&mut bytes, fields_len as usize)?;
    let mut fields = Vec::with_capacity(16);
    while !bytes.is_empty() {
        if fields.len() == MAX_FIELDS {
            return Err(FrameError::TooManyFields);
        }
        fields.push((take_text(&mut bytes, 2)?, take_text(&mut bytes, 4)?));
    }
    Ok(Frame {
        code,
        envelope,
        language,
        version,
        remark,
        fields: Fields(fields),
        body: Cow::default(),
    })
}

#[derive(Deserialize)]
struct JsonHeader<'a> {
    code: i32,
    #[serde(default, borrow)]
    language: Scalar<'a>,
    #[serde(default)]
    version: i32,
    #[serde(default)]
    opaque: i32,
    #[serde(default)]
    flag: i32,
    #[serde(default, borrow)]
    remark: Scalar<'a>,
    #[serde(default, borrow, rename = "extFields")]
    fields: Option<Fields<'a>>,
}

fn json_header(text: &str) -> Result<Frame<'_>, FrameError> {
    let header: JsonHeader = serde_json::from_str(text)?;
    let language = header.language.0.unwrap_or_default();
    Ok(Frame {
        code: header.code,
        envelope: Envelope { encoding: Encoding::Json, opaque: header.opaque, flag: header.flag },
        language: language.parse().map_or_else(|_| Language::named(&language), Language),
        version: header.version,
        remark: header.remark.0.unwrap_or_default(),
        fields: header.fields.unwrap_or_default(),
        body: Cow::default(),
    })
}

/// A JSON value as text. The C++ client sends numbers where others send strings.
#[derive(Default)]
struct Scalar<'a>(Option<Cow<'a, str>>);

impl<'de: 'a, 'a> Deserialize<'de> for Scalar<'a> {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ScalarVisitor).map(Scalar)
    }
}

struct ScalarVisitor;

impl<'de> Visitor<'de> for ScalarVisitor {
    type Value = Option<Cow<'de, str>>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a string, an integer, a boolean or null")
    }
    fn visit_borrowed_str<E: de::Error>(self, text: &'de str) -> Result<Self::Value, E> {
        Ok(Some(text.into()))
    }
    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(Some(text.to_owned().into()))
    }
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string().into()))
    }
    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Self::Value, E> {
        Ok(Some(number.to_string().into()))
    }
    fn visit_bool<E: de::Error>(self, value: bool) -> Result<Self::Value, E> {
        Ok(Some(value.to_string().into()))
    }
    fn visit_unit<E: de::Error>(self) -> Result<Self::Value, E> {
        Ok(None)
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Fields<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(FieldsVisitor)
    }
}

struct FieldsVisitor;

impl<'de> Visitor<'de> for FieldsVisitor {
    type Value = Fields<'de>;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut fields = Vec::with_capacity(16);
        while let Some((Scalar(name), Scalar(value))) = map.next_entry()? {
            if fields.len() == MAX_FIELDS {
                return Err(de::Error::custom(FrameError::TooManyFields));
            }
            fields.extend(name.zip(value));
        }
        Ok(Fields(fields))
    }
}
