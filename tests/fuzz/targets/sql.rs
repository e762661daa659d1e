//! An SQL92 expression, a zero byte, and properties: no message passes it and its negation too.

#![no_main]

use boostermq::filter::Filter;
use boostermq::message::Properties;

libfuzzer_sys::fuzz_target!(|input: &str| {
    let (expression, properties) =
        input.split_once('\0').unwrap_or((input, "a\x011\x02b\x01x\x02"));
    let properties = Properties(properties.as_bytes());
    let _ = Filter::parse("TAG", expression);
    let Ok(filter) = Filter::parse("SQL92", expression) else { return };
    let is_admitted = filter.admits(properties);
    if let Ok(negation) = Filter::parse("SQL92", &format!("NOT ({expression})")) {
        assert!(!(is_admitted && negation.admits(properties)));
    }
});
