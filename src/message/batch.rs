//! The body of a batch send: entries back to back.
//!
//! ```text
//! size: u32 | magic: u32 | CRC: u32 | user flag: i32 | u32 + body | u16 + properties
//! ```
//!
//! Clients fill the first three fields carelessly, and Java ignores them too.

use bytes::Buf;

use super::Properties;

#[derive(Debug, Clone, Copy)]
pub struct BatchEntry<'a> {
    pub flag: i32,
    pub body: &'a [u8],
    pub properties: Properties<'a>,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("message {0} of the batch is cut short")]
pub struct MalformedBatch(usize);

/// The entries of a batch. It ends after the first error.
pub fn batch_entries(
    mut bytes: &[u8],
) -> impl Iterator<Item = Result<BatchEntry<'_>, MalformedBatch>> {
    (1..).map_while(move |number| {
        let entry = (!bytes.is_empty()).then(|| read_entry(&mut bytes))?;
        if entry.is_none() {
            bytes = &[];
        }
        Some(entry.ok_or(MalformedBatch(number)))
    })
}

fn read_entry<'a>(bytes: &mut &'a [u8]) -> Option<BatchEntry<'a>> {
    bytes.split_off(..12)?;
    let flag = bytes.try_get_i32().ok()?;
    let body_len = bytes.try_get_u32().ok()?;
    let body = bytes.split_off(..body_len as usize)?;
    let properties_len = bytes.try_get_u16().ok()?;
    let properties = Properties(bytes.split_off(..properties_len.into())?);
    Some(BatchEntry { flag, body, properties })
}
