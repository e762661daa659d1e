//! Java's JSON dialect: standard text means what it means to `serde_json`, and we read what we write.

#![no_main]

use boostermq::fastjson::{from_slice, to_vec};
use boostermq::protocol::admin::ConsumeStats;
use boostermq::protocol::client::{Heartbeat, LockQueues};
use boostermq::protocol::metadata::GroupTable;
use boostermq::protocol::routing::{Registration, TopicRoute};
use serde_json::Value;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    let _ = (from_slice::<Heartbeat>(text), from_slice::<LockQueues>(text));
    let _ = (from_slice::<GroupTable>(text), from_slice::<ConsumeStats>(text));
    let _ = (from_slice::<Registration>(text), Registration::from_compressed(text));

    let read = from_slice::<Value>(text);
    if text.windows(4).any(|word| word == b"$ref") {
        return;
    }
    if let Ok(standard) = serde_json::from_slice::<Value>(text) {
        assert_eq!(to_vec(&standard).unwrap(), serde_json::to_vec(&standard).unwrap());
        assert_eq!(read.unwrap(), standard);
    }
    if let Ok(route) = from_slice::<TopicRoute>(text) {
        let again: TopicRoute = from_slice(&to_vec(&route).unwrap()).unwrap();
        assert_eq!(again.broker_datas, route.broker_datas);
    }
});
