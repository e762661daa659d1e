//! Frames to bytes, in the layout that `decode` draws.

use bytes::BufMut;

use super::{Encoding, Envelope, FieldSink, VERSION, WriteHeader};

/// Appends a frame up to its body, without building it first: this runs once for every send.
pub fn encode_head(
    out: &mut Vec<u8>,
    envelope: Envelope,
    code: i32,
    remark: &str,
    header: &impl WriteHeader,
    body_len: usize,
) {
    let start = out.len();
    out.put_u64(0);
    let encoding = match envelope.encoding {
        Encoding::Json => {
            json_header(out, envelope, code, remark, header);
            0
        }
        Encoding::Binary => {
            binary_header(out, envelope, code, remark, header);
            1
        }
    };
    let header_len = out.len() - start - 8;
    let mut lengths = &mut out[start..];
    lengths.put_u32((4 + header_len + body_len) as u32);
    lengths.put_u8(encoding);
    lengths.put_uint(header_len as u64, 3);
}

fn json_header(
    out: &mut Vec<u8>,
    envelope: Envelope,
    code: i32,
    remark: &str,
    header: &impl WriteHeader,
) {
    let put_number = |out: &mut Vec<u8>, lead: &[u8], number: i32| {
        out.extend_from_slice(lead);
        out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    };
    put_number(out, b"{\"code\":", code);
    out.extend_from_slice(b",\"extFields\":{");
    header.write(&mut JsonFields(out));
    out.pop_if(|last| *last == b',');
    put_number(out, b"},\"flag\":", envelope.flag);
    put_number(out, b",\"language\":\"JAVA\",\"opaque\":", envelope.opaque);
    if !remark.is_empty() {
        out.extend_from_slice(b",\"remark\":");
        put_json_string(out, remark);
    }
    put_number(out, b",\"serializeTypeCurrentRPC\":\"JSON\",\"version\":", VERSION);
    out.push(b'}');
}

#[inline(always)]
fn put_json_string(out: &mut Vec<u8>, text: &str) {
    // No early exit, so that this compiles to vector instructions.
    let needs_escapes = text
        .bytes()
        .fold(false, |found, byte| found | (byte < b' ') | (byte == b'"') | (byte == b'\\'));
    if needs_escapes {
        put_escaped(out, text);
    } else {
        out.push(b'"');
        out.extend_from_slice(text.as_bytes());
        out.push(b'"');
    }
}

#[cold]
fn put_escaped(out: &mut Vec<u8>, text: &str) {
    serde_json::to_writer(out, text).expect("a string can always be written to a vector");
}
struct JsonFields<'a>(&'a mut Vec<u8>);

impl FieldSink for JsonFields<'_> {
    #[inline(always)]
    fn put(&mut self, name: &str, value: &str) {
        put_json_string(self.0, name);
        self.0.push(b':');
        put_json_string(self.0, value);
        self.0.push(b',');
    }
}

fn binary_header(
    out: &mut Vec<u8>,
    envelope: Envelope,
    code: i32,
    remark: &str,
    header: &impl WriteHeader,
) {
    out.put_i16(code as i16);
    out.put_u8(0);
    out.put_i16(VERSION as i16);
    out.put_i32(envelope.opaque);
    out.put_i32(envelope.flag);
    out.put_u32(remark.len() as u32);
    out.extend_from_slice(remark.as_bytes());
    let start = out.len();
    out.put_u32(0);
    header.write(&mut BinaryFields(out));
    let fields_len = out.len() - start - 4;
    (&mut out[start..]).put_u32(fields_len as u32);
}

struct BinaryFields<'a>(&'a mut Vec<u8>);

impl FieldSink for BinaryFields<'_> {
    fn put(&mut self, name: &str, value: &str) {
        self.0.put_u16(name.len() as u16);
        self.0.extend_from_slice(name.as_bytes());
        self.0.put_u32(value.len() as u32);
        self.0.extend_from_slice(value.as_bytes());
    }
}
