//! Compressed bodies. The broker stores them as sent; only tools that show a body expand it.

use std::borrow::Cow;
use std::io::{self, Read};

use super::record::{Record, sys_flag};

const MAX_EXPANDED_BYTES: u64 = 64 << 20;

pub fn expand_body<'a>(record: &Record<'a>) -> io::Result<Cow<'a, [u8]>> {
    if record.sys_flag & sys_flag::COMPRESSED == 0 {
        return Ok(Cow::Borrowed(record.body));
    }
    let decoder: Box<dyn Read> = match (record.sys_flag & sys_flag::CODEC) >> 8 {
        1 => Box::new(lz4_flex::frame::FrameDecoder::new(record.body)),
        2 => Box::new(zstd::Decoder::with_buffer(record.body)?),
        _ => Box::new(flate2::bufread::ZlibDecoder::new(record.body)),
    };
    let mut body = Vec::new();
    if decoder.take(MAX_EXPANDED_BYTES + 1).read_to_end(&mut body)? as u64 > MAX_EXPANDED_BYTES {
        return Err(io::Error::other("it expands to more than 64 MiB"));
    }
    Ok(Cow::Owned(body))
}
