//! Attention's gradients. A task takes the bundles of one head of keys, or some of them, through those keys.
//!
//! A bundle's `dq` is complete when it has passed, and `dk` and `dv` gather in the task's own memory. So each
//! block of scores is computed once, and no two tasks add to one element.

use bytemuck::cast_slice_mut;
use wootz_kernel::{AttentionGradient, AttentionShape, Memory, Result};

use super::Plan;
use super::operands::{Operands, Output, bytes_for, carved, matrix, scale};
use super::panel::{PANEL, Panel, WAYS};
use super::softmax::Real;
use super::tiles::{KEYS, Meeting, Tiles};
use crate::data::{Array, Tensor};
use crate::runtime::{Launch, carve, piece, scratch_bytes};

/// Runs `kernel`, summing in `T`.
pub fn run<T: Real>(launch: &Launch, kernel: &AttentionGradient, plan: &Plan) -> Result<()> {
    let operands = Operands::<T>::new(launch, &kernel.attended);
    let (shape, panels) = (operands.shape, Panel::count(&operands.shape));
    let backward = Backward {
        operands: &operands,
        tiles: Tiles::new(&operands),
        pitches: [shape.depth, shape.width].map(|features| features.next_multiple_of(WAYS)),
        cotangent: Tensor::new(launch, &kernel.cotangent),
        statistics: Array::new(launch, &kernel.statistics),
        row_sums: Array::new(launch, &kernel.row_sums),
        outputs: kernel.outputs.each_ref().map(|view| Output::new(launch, view)),
    };
    let pass = |task: usize, sums: &mut [T], scratch: &mut [u8]| {
        sums.fill(T::zero());
        // Taking turns gives each part its share of long and short bands.
        for index in (task % plan.parts..panels.div_ceil(plan.bundle)).step_by(plan.parts) {
            let bundle = Panel::bundle(&shape, task / plan.parts, piece(index, plan.bundle, panels));
            // SAFETY: each bundle is one task's.
            unsafe { backward.pass(&bundle, sums, scratch) };
        }
    };
    let (key_heads, working) = (shape.batch * shape.key_heads, scratch_bytes(&backward.regions(plan.bundle)));
    let size = shape.keys * (backward.pitches[0] + backward.pitches[1]);

    if plan.parts == 1 {
        let regions = [size * size_of::<T>(), working];
        return launch.for_each(key_heads, scratch_bytes(&regions), &|key_head, scratch| {
            let [sums, scratch] = carve(scratch, regions);
            pass(key_head, cast_slice_mut(sums), scratch);
            // SAFETY: each head of keys is one task's.
            unsafe { backward.finish(key_head, cast_slice_mut(sums)) };
        });
    }
    let mut partials = launch.allocate(key_heads * plan.parts * size * size_of::<T>())?;
    let partials: &mut [T] = cast_slice_mut(partials.host_bytes_mut().expect("it is in the host's memory"));
    launch.for_each_piece(partials, size, working, &pass)?;
    launch.for_each_piece(partials, plan.parts * size, 0, &|key_head, parts, _| {
        let (sums, others) = parts.split_at_mut(size);
        for other in others.chunks_exact(size) {
            sums.iter_mut().zip(other).for_each(|(sum, &other)| *sum = *sum + other);
        }
        // SAFETY: each head of keys is one task's.
        unsafe { backward.finish(key_head, sums) };
    })
}

struct Backward<'a, T> {
    operands: &'a Operands<'a, T>,
    tiles: Tiles<'a, T>,
    /// The padded lengths of a key and of a value.
    pitches: [usize; 2],
    cotangent: Tensor<'a, 4>,
    statistics: Array<'a>,
    row_sums: Array<'a>,
    outputs: [Output<'a>; 3],
}

impl<T: Real> Backward<'_, T> {
    /// What is kept of each panel: its queries and its cotangent as rows and as columns, `dq` as columns, and
    /// what is known of each query.
    fn features(&self) -> [usize; 6] {
        let (AttentionShape { depth, width, .. }, [q_pitch, g_pitch]) = (self.operands.shape, self.pitches);
        [q_pitch, g_pitch, depth, width, depth, 3]
    }

    /// The bytes of that, of a block of the weights' cotangents, and of a sweep's scratch memory.
    fn regions(&self, panels: usize) -> [usize; 3] {
        let kept = bytes_for::<T, _>(self.features().map(|features| panels * PANEL * features));
        [kept, KEYS * PANEL * size_of::<T>(), Tiles::<T>::sweep_bytes(&self.operands.shape)]
    }

    /// Writes a bundle's `dq`, and adds to `sums`, which holds `dk` and then `dv` in padded rows.
    ///
    /// # Safety
    ///
    /// Nothing else writes this bundle's `dq` meanwhile.
    unsafe fn pass(&self, bundle: &[Panel], sums: &mut [T], scratch: &mut [u8]) {
        let (Backward { operands, tiles, .. }, [q_pitch, g_pitch]) = (self, self.pitches);
        let shape @ AttentionShape { keys, depth, width, .. } = operands.shape;
        let [kept, pulls, scratch] = carve(scratch, self.regions(bundle.len()));
        let [q_rows, g_rows, q_columns, g_columns, dq, known] =
            carved::<T, _>(kept, self.features().map(|features| bundle.len() * PANEL * features));
        let of_panel =
            |index: usize, features: usize| index * PANEL * features..(index + 1) * PANEL * features;

        dq.fill(T::zero());
        known.fill(T::zero());
        for (index, panel) in bundle.iter().enumerate() {
            let (q, g) = (&mut q_rows[of_panel(index, q_pitch)], &mut g_rows[of_panel(index, g_pitch)]);
            operands.load_queries(panel, q, q_pitch);
            operands.load_rows(&self.cotangent, panel, 0..width, g, g_pitch);
            tiles.to_columns(
                panel,
                matrix(q, [panel.size(), depth], q_pitch),
                &mut q_columns[of_panel(index, depth)],
            );
            tiles.to_columns(
                panel,
                matrix(g, [panel.size(), width], g_pitch),
                &mut g_columns[of_panel(index, width)],
            );
            let known = &mut known[of_panel(index, 3)];
            for (query, position) in (panel.position(&shape)..).take(panel.size()).enumerate() {
                known[query] = self.statistics.get(2 * position);
                known[PANEL + query] = self.statistics.get::<T>(2 * position + 1).recip();
                known[2 * PANEL + query] = self.row_sums.get(position);
            }
        }

        let (dk, dv) = sums.split_at_mut(keys * q_pitch);
        tiles.sweep(bundle, q_columns, 0..keys, scratch, |Meeting { index, keys, block: [k, v], scores }| {
            let (queries, columns) = (bundle[index].size(), bundle[index].padded());
            let pulls = &mut cast_slice_mut(pulls)[..scores.len()];
            tiles.multiply(
                v,
                matrix(&g_columns[of_panel(index, width)], [width, columns], columns),
                pulls,
                false,
            );
            let known = [0, 1, 2].map(|row| &known[of_panel(index, 3)][row * PANEL..][..columns]);
            operands.loops.differentiate(scores, pulls, known);

            let [weights, slopes] =
                [&*scores, &*pulls].map(|block| matrix(block, [keys.len(), queries], columns));
            let g = matrix(&g_rows[of_panel(index, g_pitch)], [queries, g_pitch], g_pitch);
            let q = matrix(&q_rows[of_panel(index, q_pitch)], [queries, q_pitch], q_pitch);
            tiles.multiply(weights, g, &mut dv[keys.start * g_pitch..], true);
            tiles.multiply(slopes, q, &mut dk[keys.start * q_pitch..], true);
            let slopes = matrix(pulls, [keys.len(), columns], columns);
            tiles.multiply(k.transposed(), slopes, &mut dq[of_panel(index, depth)], true);
        });

        for (index, panel) in bundle.iter().enumerate() {
            let rows = &mut q_rows[..panel.size() * depth];
            tiles.to_rows(panel, &dq[of_panel(index, depth)], depth, rows);
            scale(rows, operands.scale);
            // SAFETY: the caller's promise.
            unsafe { self.outputs[0].write(panel.position(&shape) * depth, rows) };
        }
    }

    /// Writes the `dk` and `dv` of a head of keys.
    ///
    /// # Safety
    ///
    /// Nothing else writes those meanwhile.
    unsafe fn finish(&self, key_head: usize, sums: &mut [T]) {
        let AttentionShape { keys, depth, width, .. } = self.operands.shape;
        let (dk, dv) = sums.split_at_mut(keys * self.pitches[0]);
        for (output, sums, features) in [(&self.outputs[1], dk, depth), (&self.outputs[2], dv, width)] {
            let pitch = sums.len() / keys;
            if pitch > features {
                (1..keys)
                    .for_each(|key| sums.copy_within(key * pitch..key * pitch + features, key * features));
            }
            // SAFETY: the caller's promise.
            unsafe { output.write(key_head * keys * features, &sums[..keys * features]) };
        }
    }
}
