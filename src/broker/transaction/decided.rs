//! Which halves are decided: all below a floor, and a bit for each above it.

use std::collections::BTreeMap;

use crate::message::QueueOffset;

#[derive(Debug)]
pub struct Decided {
    floor: QueueOffset,
    /// By offset divided by 64.
    words: BTreeMap<u64, u64>,
}

impl Decided {
    pub fn below(floor: QueueOffset) -> Self {
        Self { floor, words: BTreeMap::new() }
    }

    pub fn contains(&self, offset: QueueOffset) -> bool {
        offset < self.floor || self.is_marked(offset)
    }

    /// Whether a decision has been seen, which for an old half it may not have been.
    pub fn is_marked(&self, offset: QueueOffset) -> bool {
        self.words.get(&(offset / 64)).is_some_and(|word| word >> (offset % 64) & 1 == 1)
    }

    pub fn insert(&mut self, offset: QueueOffset) {
        *self.words.entry(offset / 64).or_default() |= 1 << (offset % 64);
    }

    pub fn first_open(&self, from: QueueOffset) -> QueueOffset {
        let mut offset = from.max(self.floor);
        while let Some(word) = self.words.get(&(offset / 64)) {
            let run = u64::from((word >> (offset % 64)).trailing_ones());
            if run == 0 {
                break;
            }
            offset += run;
        }
        offset
    }

    /// Raises the floor to the first open half, and returns it.
    pub fn raise_floor(&mut self) -> QueueOffset {
        self.floor = self.first_open(0);
        self.words = self.words.split_off(&(self.floor / 64));
        self.floor
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_floor_stops_at_the_first_open_half() {
        let mut decided = Decided::below(60);
        (60..200).filter(|offset| *offset != 128).for_each(|offset| decided.insert(offset));
        assert_eq!((decided.raise_floor(), decided.first_open(129)), (128, 200));
        assert_eq!(
            [5, 127, 128, 129, 200].map(|offset| decided.contains(offset)),
            [true, true, false, true, false]
        );
    }
}
