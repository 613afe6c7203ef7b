//! Looking up what was worked out before, without cloning the question.

use std::hash::{Hash, Hasher};

use smallvec::SmallVec;

/// All that some values feed to a hasher, kept whole. So two keys are equal only if their values are.
///
/// For that, a `Hash` that is written by hand must leave out nothing that matters, and takes floats by their bits.
#[derive(Default)]
pub struct Key(SmallVec<[u64; 128]>);

impl Key {
    /// The key of one value.
    #[inline]
    pub fn of(value: impl Hash) -> Key {
        let mut key = Key::default();
        value.hash(&mut key);
        key
    }

    /// What to compare.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.0
    }
}

impl Hasher for Key {
    /// Text and slices of numbers come this way. Each says where it ends, by a length or a terminator.
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        let (words, rest) = bytes.as_chunks();
        words.iter().for_each(|&word| self.write_u64(u64::from_ne_bytes(word)));
        rest.iter().for_each(|&byte| self.write_u8(byte));
    }

    #[inline]
    fn write_u8(&mut self, number: u8) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u32(&mut self, number: u32) {
        self.write_u64(number.into());
    }

    #[inline]
    fn write_u64(&mut self, number: u64) {
        self.0.push(number);
    }

    #[inline]
    fn write_usize(&mut self, number: usize) {
        self.write_u64(number as u64);
    }

    fn finish(&self) -> u64 {
        unreachable!("a key is compared by its words")
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scalar;

    #[test]
    fn values_that_nearly_agree_have_different_keys() {
        let keys = [
            Key::of((vec![1usize, 2], vec![3usize])),
            Key::of((vec![1usize], vec![2usize, 3])),
            Key::of(("ab", "c")),
            Key::of(("a", "bc")),
            Key::of(Scalar::Float(0.0)),
            Key::of(Scalar::Float(-0.0)),
            Key::of(Scalar::Int(0)),
        ];
        for (at, key) in keys.iter().enumerate() {
            assert!(keys[..at].iter().all(|earlier| earlier.words() != key.words()), "{at}");
        }
    }
}
