//! A stream of frames: each survives encoding, and none is seen before it has wholly arrived.

#![no_main]

use boostermq::protocol::{Frame, decode};

fn assert_same(left: &Frame<'_>, right: &Frame<'_>) {
    assert_eq!((left.code, left.envelope), (right.code, right.envelope));
    assert_eq!((&left.remark, &left.body), (&right.remark, &right.body));
    assert_eq!(left.fields.0, right.fields.0);
}

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    let mut rest = stream;
    loop {
        let before = rest;
        let Ok(Some(frame)) = decode(&mut rest) else { return };
        let mut cut = &before[..before.len() - rest.len() - 1];
        assert!(matches!(decode(&mut cut), Ok(None)));

        let mut encoded = Vec::new();
        frame.encode(frame.envelope, &mut encoded);
        assert_same(&frame, &decode(&mut &encoded[..]).unwrap().unwrap());
    }
});
