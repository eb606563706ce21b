//! Seeded random numbers, so that a run can be repeated.

use std::hash::{DefaultHasher, Hash, Hasher};

pub struct Dice(DefaultHasher);

impl Dice {
    pub fn new(seed: u64) -> Self {
        let mut state = DefaultHasher::new();
        seed.hash(&mut state);
        Self(state)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        self.0.write_u8(0);
        self.0.finish() as usize % bound
    }
}
