//! A JSON header: our reader agrees with `serde_json`, and typed headers survive being written.

#![no_main]

use boostermq::protocol::messaging::{PullMessage, SendMessage};
use boostermq::protocol::pop::PopMessage;
use boostermq::protocol::routing::BrokerHeader;
use boostermq::protocol::{Frame, decode};
use serde_json::Value;

macro_rules! check_round_trips {
    ($frame:expr, $($header:ty),*) => {$(
        if let Ok(header) = $frame.header::<$header>() {
            let written = Frame::success().with_header(&header);
            assert_eq!(written.header::<$header>(), Ok(header));
        }
    )*};
}

libfuzzer_sys::fuzz_target!(|header: &[u8]| {
    let len = header.len() as u32;
    let bytes = [&(len + 4).to_be_bytes(), &len.to_be_bytes(), header].concat();
    let Ok(Some(frame)) = decode(&mut &bytes[..]) else { return };
    check_round_trips!(frame, SendMessage, PullMessage, PopMessage, BrokerHeader);

    let Ok(standard) = serde_json::from_slice::<Value>(header) else { return };
    if let Some(code) = standard["code"].as_i64() {
        assert_eq!(i64::from(frame.code), code);
    }
    for (name, value) in standard["extFields"].as_object().into_iter().flatten() {
        if value.is_string() {
            assert_eq!(frame.fields.get(name), value.as_str());
        }
    }
});
