//! Lists of topics and groups that are read a page at a time.

use std::collections::BTreeMap;

use crate::fastjson;
use crate::protocol::admin::Page;
use crate::protocol::metadata::DataVersion;

const MAX_PAGE: u32 = 2000;

/// Leaves only `page` in `table`, and says how many entries there were.
pub fn cut_to<T>(page: Page<'_>, table: &mut BTreeMap<String, T>, version: DataVersion) -> u64 {
    let total = table.len();
    if page.first.is_some() || page.max.is_some() {
        // A client that gets another version than it has starts over.
        let is_current = fastjson::from_slice(page.data_version.as_bytes()).ok() == Some(version);
        let first = page.first.filter(|_| is_current).unwrap_or(0) as usize;
        let mut len = page.max.unwrap_or(MAX_PAGE).clamp(1, MAX_PAGE) as usize;
        // Java's client stops when it lacks only one, so no page may leave just one behind.
        len += usize::from(first + len + 1 == total);
        *table = std::mem::take(table).into_iter().skip(first).take(len).collect();
    }
    total as u64
}
