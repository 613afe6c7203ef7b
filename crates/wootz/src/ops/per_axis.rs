//! Settings that have a value for each spatial axis.

use smallvec::SmallVec;

use crate::{Error, Result, Shape};

/// One number for every spatial axis (`2`), or one for each (`[2, 1]`).
#[derive(Clone, Debug, PartialEq)]
pub struct PerAxis(SmallVec<[isize; 3]>);

impl PerAxis {
    /// The value on each of `rank` axes, none of which may be below `least`.
    pub(super) fn resolve(
        &self,
        op: &'static str,
        name: &str,
        rank: usize,
        least: isize,
    ) -> Result<Vec<isize>> {
        const MOST: isize = Shape::MAX_LENGTH as isize;
        if let Some(value) = self.0.iter().find(|value| !(least.max(-MOST)..=MOST).contains(value)) {
            let limit =
                if *value < least { format!("at least {least}") } else { "under 2^31 in size".into() };
            return Err(Error::invalid(op, format!("{name} must be {limit}, not {value}")));
        }
        match self.0[..] {
            [value] => Ok(vec![value; rank]),
            _ if self.0.len() == rank => Ok(self.0.to_vec()),
            _ => Err(Error::invalid(
                op,
                format!("{name} {:?} needs one value or {rank}, one for each spatial axis", self.0),
            )),
        }
    }
}

impl From<isize> for PerAxis {
    fn from(value: isize) -> PerAxis {
        [value].into()
    }
}

impl<const N: usize> From<[isize; N]> for PerAxis {
    fn from(values: [isize; N]) -> PerAxis {
        values[..].into()
    }
}

impl From<&[isize]> for PerAxis {
    fn from(values: &[isize]) -> PerAxis {
        PerAxis(SmallVec::from_slice(values))
    }
}

/// Defines the methods that each replace one per-axis setting.
macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self, $name: impl Into<PerAxis>) -> Self {
            Self { $name: $name.into(), ..self }
        }
    )*};
}

pub(super) use setters;
