//! Bytes to frames. All integers are big-endian.
//!
//! ```text
//! length of the rest: u32 | encoding: u8 | header length: u24 | header | body
//!
//! binary header: code: i16 | language: u8 | version: i16 | opaque: i32 | flag: i32
//!                | u32 + remark | u32 + fields, each: u16 + name | u32 + value
//! ```

use std::borrow::Cow;

use bytes::{Buf, TryGetError};

use super::{Encoding, Envelope, Fields, Frame, Language, json_header};

/// Java's limit, which counts the length prefix.
pub const MAX_FRAME_BYTES: usize = 16 << 20;
/// Real headers have about twenty.
pub(super) const MAX_FIELDS: usize = 256;

/// After any of these the stream cannot be trusted, so the connection ends.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    #[error("a frame of {0} bytes exceeds the limit of {MAX_FRAME_BYTES}")]
    TooLarge(usize),
    #[error("the lengths in a frame do not add up")]
    Lengths,
    #[error("unknown header encoding {0}")]
    Encoding(u8),
    #[error("a header has more than {MAX_FIELDS} fields")]
    TooManyFields,
    #[error("a JSON header is malformed at byte {0}, or has no code")]
    Json(usize),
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
        return Err(FrameError::TooLarge(len));
    }
    let Some(frame) = input.split_off(..len) else { return Ok(None) };
    let mut rest = &frame[4..];
    let (encoding, header_len) = (rest.try_get_u8()?, rest.try_get_uint(3)?);
    let header = take(&mut rest, header_len as usize)?;
    let frame = match encoding {
        0 => match str::from_utf8(header) {
            Ok(text) => json_header::read(text)?,
            // Java stores such text with replacement characters, so its clients may send it.
            Err(_) => json_header::read(&String::from_utf8_lossy(header))?.into_owned(),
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
