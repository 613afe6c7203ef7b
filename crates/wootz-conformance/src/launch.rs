//! Runs the plans of one case on one back end, and inspects what they leave in memory.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use wootz_kernel::{Backend, Buffer, DType, Error, Scalar, View};

use crate::case::{Case, POISON};
use crate::clues;
use crate::reference::{self, Estimate, Outcome, offsets};
use crate::subnormals::Concession;

/// What went wrong, in words.
pub type Fault = String;

/// The second poison is finite, so an unwritten element shows even where NaN is the right answer.
const POISONS: [u8; 2] = [POISON, 0x5a];

/// Turns a panic of the back end into a fault.
pub fn catching<T>(work: impl FnOnce() -> Result<T, Fault>) -> Result<T, Fault> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str);
        Err(format!("panicked: {}", message.or(panic.downcast_ref().copied()).unwrap_or("no message")))
    })
}

/// A case whose buffers are on a back end.
pub struct Launcher<'a> {
    backend: &'a dyn Backend,
    case: &'a Case,
    want: &'a Outcome,
    concession: Option<&'a Concession>,
    buffers: Vec<Buffer>,
    /// The output buffers of the last plan that passed, after each poison. Most plans give the same.
    accepted: Option<[Vec<Vec<u8>>; 2]>,
}

impl<'a> Launcher<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        case: &'a Case,
        want: &'a Outcome,
        concession: Option<&'a Concession>,
    ) -> Result<Self, Fault> {
        let buffers = case.buffers.iter().map(|bytes| backend.upload(bytes)).collect::<Result<_, _>>();
        Ok(Launcher { backend, case, want, concession, buffers: buffers.map_err(failed)?, accepted: None })
    }

    /// Runs `plan` once for each poison, and finds the first thing wrong with it.
    pub fn check(&mut self, plan: usize) -> Result<(), Fault> {
        let runs = [self.run(plan, POISONS[0])?, self.run(plan, POISONS[1])?];
        for input in self.case.kernel.inputs() {
            let written = self.case.kernel.outputs().iter().any(|output| output.buffer == input.buffer);
            if !written && self.download(input)? != self.case.buffers[input.buffer] {
                return Err(format!("buffer {}, an input, was changed", input.buffer));
            }
        }
        if self.accepted.as_ref() != Some(&runs) {
            for (index, (first, second)) in runs[0].iter().zip(&runs[1]).enumerate() {
                self.inspect(index, [first, second]).map_err(|fault| format!("output {index}: {fault}"))?;
            }
            self.accepted = Some(runs);
        }
        Ok(())
    }

    /// The elements that plan 0 gives the first output, once they have passed.
    pub fn checked_result(mut self) -> Result<Vec<Scalar>, Fault> {
        self.check(0)?;
        let [outputs, _] = self.accepted.expect("a plan has passed");
        Ok(reference::elements(&self.case.kernel.outputs()[0], &outputs[0]))
    }

    fn before(&self, output: &View, poison: u8) -> Vec<u8> {
        let bytes = &self.case.buffers[output.buffer];
        if self.case.updates_in_place(output) { bytes.clone() } else { vec![poison; bytes.len()] }
    }

    fn download(&self, view: &View) -> Result<Vec<u8>, Fault> {
        let mut bytes = vec![0; self.case.buffers[view.buffer].len()];
        self.backend.download(&self.buffers[view.buffer], 0, &mut bytes).map_err(failed)?;
        Ok(bytes)
    }

    /// Launches on fresh outputs, checks the verdict on the indices, and returns the output buffers.
    fn run(&mut self, plan: usize, poison: u8) -> Result<Vec<Vec<u8>>, Fault> {
        let kernel = &self.case.kernel;
        for output in kernel.outputs() {
            self.buffers[output.buffer] =
                self.backend.upload(&self.before(output, poison)).map_err(failed)?;
        }
        // SAFETY: the buffers come from this back end and no other thread has them. Cases are drawn with
        // each view inside its buffer, and to the conditions of their kernels.
        let verdict = match unsafe { self.backend.launch(kernel, &self.buffers, plan) } {
            Ok(Some(pending)) => {
                let verdict = pending.wait();
                if pending.wait() != verdict || pending.poll().as_ref() != Some(&verdict) {
                    return Err(format!("the pending check does not keep to its verdict, {verdict:?}"));
                }
                verdict
            }
            launched => launched.map(drop),
        };
        let wanted = self.want.as_ref().map(drop).map_err(Error::clone);
        if verdict != wanted {
            return Err(format!("the launch gave {verdict:?}, not {wanted:?}"));
        }
        kernel.outputs().iter().map(|output| self.download(output)).collect()
    }

    fn inspect(&self, index: usize, runs: [&[u8]; 2]) -> Result<(), Fault> {
        let view = &self.case.kernel.outputs()[index];
        let (size, places) = (view.dtype.size(), offsets(&view.layout));
        let bytes_at = |position: usize| places[position] * size..(places[position] + 1) * size;

        for (after, poison) in runs.into_iter().zip(POISONS) {
            let mut allowed = self.before(view, poison);
            for bytes in (0..places.len()).map(bytes_at) {
                allowed[bytes.clone()].copy_from_slice(&after[bytes]);
            }
            if allowed != after {
                let intact = allowed.iter().zip(after).take_while(|(allowed, after)| allowed == after);
                return Err(format!("stray write at offset {} of its buffer", intact.count() / size));
            }
        }

        let Ok(want) = self.want else { return Ok(()) };
        let period = self.case.period.filter(|_| index == 0);
        let fault_at = |position: usize| {
            let (first, second) = (&runs[0][bytes_at(position)], &runs[1][bytes_at(position)]);
            let read = |bytes| Scalar::from_bytes(bytes, view.dtype);
            let estimate = &want[index][position];
            let concedes =
                |concession: &Concession| concession.admits([index, position], estimate, first, view.dtype);
            if first != second && first.iter().chain(second).all(|byte| POISONS.contains(byte)) {
                Some("was never written".to_owned())
            } else if view.dtype == DType::Bool && first[0] > 1 {
                Some(format!("is the byte {}, which is not a bool", first[0]))
            } else if !estimate.admits(first, view.dtype) && !self.concession.is_some_and(concedes) {
                Some(format!("is {:?}, not {estimate}", read(first)))
            } else if first != second {
                Some(format!("is {:?} in one run and {:?} in the next", read(first), read(second)))
            } else {
                let twin = &runs[0][bytes_at(position % period?)];
                (twin != first).then(|| format!("is {:?}, but {:?} in an equal row", read(first), read(twin)))
            }
        };
        let mut faults = (0..places.len()).filter_map(|position| Some((position, fault_at(position)?)));
        let Some((position, fault)) = faults.next() else {
            return same_in_any_order(view, &want[index], |position| &runs[0][bytes_at(position)]);
        };
        let (index, origin) = (unravel(position, &view.layout.shape), clues::origin(self.case, position));
        let (mut others, mut extent): (_, Vec<_>) = (0, index.iter().map(|&i| i..=i).collect());
        for (position, _) in faults {
            others += 1;
            for (range, i) in extent.iter_mut().zip(unravel(position, &view.layout.shape)) {
                *range = i.min(*range.start())..=i.max(*range.end());
            }
        }
        let all = places.len();
        Err(format!("element {index:?} {fault}{origin}; {others} more of {all} are wrong, within {extent:?}"))
    }
}

/// Finds a part of a row that may come in any order, but does not hold the right elements.
fn same_in_any_order<'a>(
    view: &View,
    want: &[Estimate],
    got: impl Fn(usize) -> &'a [u8],
) -> Result<(), Fault> {
    let View { dtype, layout, .. } = view;
    let rows = want.chunks(layout.shape.last().copied().unwrap_or(1));
    let mut end = 0;
    for part in rows.flat_map(|row| row.chunk_by(|x, y| x.is_in_any_order() == y.is_in_any_order())) {
        let start = end;
        end += part.len();
        if !part[0].is_in_any_order() {
            continue;
        }
        let mut unmatched = HashMap::<_, usize>::new();
        part.iter().for_each(|estimate| *unmatched.entry(estimate.to_bytes(*dtype)).or_default() += 1);
        for position in start..end {
            let found = Estimate::copy_of(got(position), *dtype);
            match unmatched.get_mut(&found.to_bytes(*dtype)) {
                Some(count @ 1..) => *count -= 1,
                _ => {
                    let index = unravel(position, &layout.shape);
                    return Err(format!(
                        "element {index:?} is {found}, one too many on this side of the pivot"
                    ));
                }
            }
        }
    }
    Ok(())
}

fn failed(error: Error) -> Fault {
    format!("a transfer failed: {error}")
}

fn unravel(position: usize, shape: &[usize]) -> Vec<usize> {
    let inner = |axis: usize| shape[axis + 1..].iter().product::<usize>();
    (0..shape.len()).map(|axis| position / inner(axis) % shape[axis]).collect()
}
