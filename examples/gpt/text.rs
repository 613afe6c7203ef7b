//! A text as numbers, and random passages of it.

use std::collections::BTreeSet;

use wootz::{Array, DType, Result, arange, random};

/// The characters of a text, in order. A character's number is its place here.
pub struct Alphabet(Vec<char>);

impl Alphabet {
    pub fn of(text: &str) -> Alphabet {
        Alphabet(text.chars().collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub fn size(&self) -> usize {
        self.0.len()
    }

    pub fn encode(&self, text: &str) -> Vec<u32> {
        text.chars().map(|character| self.0.partition_point(|&other| other < character) as u32).collect()
    }

    pub fn decode(&self, numbers: &[u32]) -> String {
        numbers.iter().map(|&number| self.0[number as usize]).collect()
    }
}

/// `count` runs of `length` characters, as rows.
pub fn passages(text: &Array, count: usize, length: usize, key: &Array) -> Result<Array> {
    let places = (text.size() - length + 1) as u64;
    let starts = random::randint(0, places, &[count, 1], DType::I32, Some(key))?;
    text.take(&(starts + arange(0, length as u64, 1, DType::I32)?), 0)
}
