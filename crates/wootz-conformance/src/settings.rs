//! How hard a run tries, and on which cases.

use std::str::FromStr;

/// How much work the checks do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Effort {
    /// For emulators and sanitizers.
    Quick,
    /// For every change.
    #[default]
    Normal,
    /// For a hunt.
    Soak,
}

impl FromStr for Effort {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Effort, Self::Err> {
        match name {
            "quick" => Ok(Self::Quick),
            "normal" => Ok(Self::Normal),
            "soak" => Ok(Self::Soak),
            _ => Err("the levels are quick, normal and soak"),
        }
    }
}

/// All that decides which cases and plans a check runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    /// How many cases, and how large.
    pub effort: Effort,
    /// Where their randomness comes from.
    pub seed: u64,
    /// The one case to run, if not all.
    pub only_case: Option<usize>,
}

impl Settings {
    /// Reads the variables that the crate's documentation lists, and panics on a bad value.
    pub fn from_env() -> Settings {
        fn read<T: FromStr<Err: std::fmt::Display>>(name: &str) -> Option<T> {
            let value = std::env::var(name).ok()?;
            Some(value.parse().unwrap_or_else(|error| panic!("{name}={value}: {error}")))
        }
        Settings {
            effort: read("WOOTZ_TEST_EFFORT").unwrap_or_default(),
            seed: read("WOOTZ_TEST_SEED").unwrap_or_default(),
            only_case: read("WOOTZ_TEST_CASE"),
        }
    }
}
