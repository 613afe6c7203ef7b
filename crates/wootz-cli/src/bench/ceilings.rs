//! The ceilings: the best rates that wootz reaches on a device, on the easiest problems. They are no data sheet's.

use anyhow::Result;
use serde::Serialize;
use wootz::DType;

use super::case::{Case, Sum, Timing};
use super::pattern::{Pattern, seeded};
use super::products::Product;

#[derive(Clone, Copy, PartialEq)]
pub enum Ceiling {
    /// In bytes a second.
    Memory,
    /// In operations a second.
    Arithmetic(DType),
}

#[derive(Serialize)]
pub struct Measured {
    #[serde(skip)]
    pub ceiling: Ceiling,
    /// `memory`, or a dtype.
    pub name: String,
    pub per_second: f64,
    /// The problem that reached it.
    pub probe: String,
}

impl Ceiling {
    /// Those that bound any of `cases`.
    pub fn all_for<'a>(cases: impl Iterator<Item = &'a Case> + Clone) -> Vec<Ceiling> {
        let is_used = |&dtype: &DType| cases.clone().any(|case| case.operations > 0 && case.dtype == dtype);
        let dtypes = [DType::F32, DType::BF16, DType::F16].into_iter().filter(is_used);
        dtypes.map(Ceiling::Arithmetic).chain([Ceiling::Memory]).collect()
    }

    /// Problems that nothing else should hold back. Which of them is quickest depends on the device.
    pub fn probes(self, size: usize) -> Vec<Case> {
        match self {
            Ceiling::Arithmetic(dtype) => [false, true]
                .map(|is_turned| of_ones(Product { m: size, n: size, k: size, dtype, is_turned }))
                .into(),
            Ceiling::Memory => {
                let side = 2 * size;
                let reading = Product { m: 1, n: side, k: side, dtype: DType::F32, is_turned: true }.dense();
                vec![
                    copying(side),
                    summing(side),
                    Case { problem: "a matrix times a vector".into(), ..reading },
                ]
            }
        }
    }

    /// The share of a call that this ceiling bounds.
    pub fn work(self, case: &Case, timing: Timing) -> f64 {
        match self {
            Ceiling::Memory => timing.bytes as f64,
            Ceiling::Arithmetic(dtype) if dtype == case.dtype => case.operations as f64,
            Ceiling::Arithmetic(_) => 0.0,
        }
    }

    pub fn measure(self, size: usize, time: impl Fn(&Case) -> Result<Timing>) -> Result<Measured> {
        let name = if let Ceiling::Arithmetic(dtype) = self { dtype.name() } else { "memory" };
        let mut best = Measured { ceiling: self, name: name.into(), per_second: 0.0, probe: String::new() };
        for probe in self.probes(size) {
            best.raise(&probe, time(&probe)?);
        }
        Ok(best)
    }
}

impl Measured {
    /// Takes the rate of `case`, if that is higher.
    pub fn raise(&mut self, case: &Case, timing: Timing) {
        let per_second = self.ceiling.work(case, timing) / timing.seconds;
        if per_second > self.per_second {
            (self.per_second, self.probe) = (per_second, case.problem.clone());
        }
    }
}

/// Constant operands draw the least power, so the clock stays at its highest.
fn of_ones(product: Product) -> Case {
    let case = product.dense();
    let ones = |operand: &Pattern| Pattern::new(&operand.shape, product.dtype, [1.0]);
    Case {
        problem: format!("{} of ones", case.problem),
        operands: case.operands.iter().map(ones).collect(),
        ..case
    }
}

fn copying(side: usize) -> Case {
    Case {
        problem: "a copy".into(),
        dtype: DType::F32,
        operands: vec![Pattern::noise(&[side, side], DType::F32, &mut seeded())],
        call: Box::new(|x| x[0].negative()),
        element: Box::new(|x, at| Sum::of([-x[0].get(at)])),
        operations: 0,
        unread: 0,
    }
}

fn summing(side: usize) -> Case {
    Case {
        problem: "sums of rows".into(),
        call: Box::new(|x| x[0].sum(1)),
        element: Box::new(move |x, at| Sum::of((0..side).map(|column| x[0].get(&[at[0], column])))),
        ..copying(side)
    }
}
