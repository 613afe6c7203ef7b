//! The constants as they stand in src/plan/costs.rs, so that trying new ones takes no build.

use std::fs;

use anyhow::{Context, Result, ensure};
use wootz_cuda::Costs;

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/src/plan/costs.rs");

/// The indented name and the value, if a line sets a constant.
fn literal(line: &str) -> Option<(&str, f64)> {
    let (field, rest) = line.split_once(": ")?;
    Some((field, rest.strip_suffix(',')?.parse().ok()?))
}

pub fn read() -> Result<Costs> {
    let (text, mut costs) = (fs::read_to_string(PATH).context(PATH)?, Costs::FITTED);
    let (literals, constants) = (Vec::from_iter(text.lines().filter_map(literal)), costs.constants());
    ensure!(literals.len() == constants.len(), "{PATH} has other constants than this build");
    for ((field, value), (name, constant)) in literals.into_iter().zip(constants) {
        ensure!(name.ends_with(field.trim()), "{PATH} has {} where this build has {name}", field.trim());
        *constant = value;
    }
    Ok(costs)
}

/// Follows a [`read`], which has checked the order.
pub fn write(mut costs: Costs) -> Result<()> {
    let (mut constants, mut text) = (costs.constants().into_iter(), String::new());
    for line in fs::read_to_string(PATH)?.lines() {
        text += &match literal(line).and_then(|(field, _)| Some((field, constants.next()?))) {
            Some((field, (_, value))) => format!("{field}: {value:?},\n"),
            None => format!("{line}\n"),
        };
    }
    Ok(fs::write(PATH, text)?)
}
