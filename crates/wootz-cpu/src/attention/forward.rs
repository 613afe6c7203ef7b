//! Attention's result. A task takes a bundle of panels through its keys, or through a part of them.

use std::ops::Range;

use bytemuck::cast_slice_mut;
use wootz_kernel::{Attention, AttentionShape, Memory, Result};

use super::operands::{Operands, Output, bytes_for, carved, matrix, scale};
use super::panel::{PANEL, Panel, keys_of};
use super::softmax::{Real, Running};
use super::tiles::{Meeting, Tiles};
use super::{Plan, decode};
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// Runs `kernel`, summing in `T`.
pub fn run<T: Real>(launch: &Launch, kernel: &Attention, plan: &Plan) -> Result<()> {
    let operands = Operands::<T>::new(launch, &kernel.attended);
    let (shape, panels) = (operands.shape, Panel::count(&operands.shape));
    let forward = Forward {
        operands: &operands,
        tiles: Tiles::new(&operands),
        result: Output::new(launch, &kernel.outputs[0]),
        statistics: kernel.outputs.get(1).map(|view| Output::new(launch, view)),
    };
    let bundles = panels.div_ceil(plan.bundle);
    let tasks = shape.batch * shape.key_heads * bundles;
    // Under a causal band the last queries have the most keys, so they start first.
    let bundle = |task: usize| {
        Panel::bundle(&shape, task / bundles, piece(bundles - 1 - task % bundles, plan.bundle, panels))
    };
    let attend = |bundle: &[Panel], part: usize, states: &mut [T], scratch: &mut [u8]| {
        let all = keys_of(&shape, bundle);
        let [start, end] = [part, part + 1].map(|part| all.start + all.len() * part / plan.parts);
        if plan.streams {
            let mut running = Running::at(states, bundle[0].size(), shape.width);
            decode::attend(&operands, &bundle[0], start..end, &mut running, scratch);
        } else {
            forward.attend(bundle, start..end, states, scratch);
        }
    };
    let working = match plan.streams {
        true => decode::scratch_bytes(&shape),
        false => scratch_bytes(&forward.regions(plan.bundle)),
    };
    let states = plan.bundle * forward.state_size();

    if plan.parts == 1 {
        let regions = [states * size_of::<T>(), working];
        return launch.for_each(tasks, scratch_bytes(&regions), &|task, scratch| {
            let (bundle, [states, scratch]) = (bundle(task), carve(scratch, regions));
            attend(&bundle, 0, cast_slice_mut(states), scratch);
            // SAFETY: each bundle is one task's.
            unsafe { forward.finish(&bundle, cast_slice_mut(states), 1) };
        });
    }
    let mut partials = launch.allocate(tasks * plan.parts * states * size_of::<T>())?;
    let partials: &mut [T] = cast_slice_mut(partials.host_bytes_mut().expect("it is in the host's memory"));
    launch.for_each_piece(partials, states, working, &|task, states, scratch| {
        attend(&bundle(task / plan.parts), task % plan.parts, states, scratch);
    })?;
    for (task, states) in partials.chunks_mut(plan.parts * states).enumerate() {
        // SAFETY: no task is running.
        unsafe { forward.finish(&bundle(task), states, plan.parts) };
    }
    Ok(())
}

struct Forward<'a, T> {
    operands: &'a Operands<'a, T>,
    tiles: Tiles<'a, T>,
    result: Output<'a>,
    statistics: Option<Output<'a>>,
}

impl<T: Real> Forward<'_, T> {
    /// The room for one panel's [`Running`].
    fn state_size(&self) -> usize {
        Running::<T>::size(PANEL, self.operands.shape.width)
    }

    /// The elements of one panel's queries as rows, of all panels' as columns, and of their running states.
    fn parts(&self, panels: usize) -> [usize; 3] {
        let queries = PANEL * self.operands.shape.depth;
        [queries, panels * queries, panels * self.state_size()]
    }

    /// The bytes of those, and of a sweep's scratch memory.
    fn regions(&self, panels: usize) -> [usize; 2] {
        [bytes_for::<T, _>(self.parts(panels)), Tiles::<T>::sweep_bytes(&self.operands.shape)]
    }

    /// Attends to `keys` in tiles, and leaves each panel's state, with its sums in rows, in `states`.
    fn attend(&self, bundle: &[Panel], keys: Range<usize>, states: &mut [T], scratch: &mut [u8]) {
        let (AttentionShape { depth, width, .. }, size) = (self.operands.shape, self.state_size());
        let [own, scratch] = carve(scratch, self.regions(bundle.len()));
        let [rows, queries, running] = carved::<T, _>(own, self.parts(bundle.len()));
        for (index, panel) in bundle.iter().enumerate() {
            self.operands.load_queries(panel, rows, depth);
            let rows = matrix(rows, [panel.size(), depth], depth);
            self.tiles.to_columns(panel, rows, &mut queries[index * PANEL * depth..]);
            Running::at(&mut running[index * size..], panel.padded(), width).clear();
        }
        self.tiles.sweep(bundle, queries, keys, scratch, |Meeting { index, keys, block: [_, v], scores }| {
            let columns = bundle[index].padded();
            let mut running = Running::at(&mut running[index * size..], columns, width);
            self.operands.loops.weigh_columns(scores, &mut running);
            self.tiles.multiply(
                v.transposed(),
                matrix(scores, [keys.len(), columns], columns),
                running.sums,
                true,
            );
        });
        for (index, panel) in bundle.iter().enumerate() {
            let from = Running::at(&mut running[index * size..], panel.padded(), width);
            let into = Running::at(&mut states[index * size..], panel.size(), width);
            into.maxima.copy_from_slice(&from.maxima[..panel.size()]);
            into.totals.copy_from_slice(&from.totals[..panel.size()]);
            self.tiles.to_rows(panel, from.sums, width, into.sums);
        }
    }

    /// Merges the states of a bundle's `parts`, which follow each other, and writes its results.
    ///
    /// # Safety
    ///
    /// Nothing else writes this bundle's results meanwhile.
    unsafe fn finish(&self, bundle: &[Panel], states: &mut [T], parts: usize) {
        let (shape @ AttentionShape { width, .. }, each) = (self.operands.shape, states.len() / parts);
        let (first, others) = states.split_at_mut(each);
        for (index, panel) in bundle.iter().enumerate() {
            let (start, position) = (index * self.state_size(), panel.position(&shape));
            let mut state = Running::at(&mut first[start..], panel.size(), width);
            for other in others.chunks_exact_mut(each) {
                state.merge(&Running::at(&mut other[start..], panel.size(), width));
            }
            let mut pairs = [[T::zero(); 2]; PANEL];
            for (query, sums) in state.sums.chunks_exact_mut(width).enumerate() {
                pairs[query] = [state.maxima[query], state.totals[query]];
                scale(sums, state.totals[query].recip());
            }
            // SAFETY: the caller's promise.
            unsafe {
                self.result.write(position * width, state.sums);
                if let Some(statistics) = &self.statistics {
                    statistics.write(2 * position, pairs[..panel.size()].as_flattened());
                }
            }
        }
    }
}
