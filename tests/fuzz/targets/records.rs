//! Records and batches: a copy says what its original said, and shows any flipped bit.

#![no_main]

use boostermq::message::{PropertyList, Record, batch_entries, expand_body};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for entry in batch_entries(bytes).flatten() {
        assert!(entry.properties.iter().all(|(name, value)| !name.is_empty() && !value.is_empty()));
    }
    for record in Record::all(bytes).flatten() {
        let _ = (record.verify_body(), record.verify_whole(), expand_body(&record));

        let (properties, mut encoded) = (PropertyList::copy_of(record.properties, &[]), Vec::new());
        if record.encode_as(record.topic, record.queue_id, &properties, &mut encoded).is_err() {
            continue;
        }
        let copy = Record::parse(&encoded).unwrap();
        assert_eq!(copy.verify_whole().and(copy.verify_body()), Ok(()));
        assert_eq!((copy.topic, copy.body, copy.id()), (record.topic, record.body, record.id()));
        assert_eq!(PropertyList::copy_of(copy.properties, &[]).view().0, properties.view().0);

        let bit = record.flag.cast_unsigned() as usize % (8 * encoded.len());
        encoded[bit / 8] ^= 1 << (bit % 8);
        assert!(Record::parse(&encoded).and_then(|flipped| flipped.verify_whole()).is_err());
    }
});
