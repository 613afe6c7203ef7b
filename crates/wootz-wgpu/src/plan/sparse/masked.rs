//! Block-masked products. See sparse/masked.wgsl.

use wootz_kernel::{DType, MaskedMatmul, Result, View};

use super::bind_output;
use crate::Gpu;
use crate::plan::Job;
use crate::plan::engine::{FEW_ROWS, Plan, Product, Strided, Tiling};
use crate::plan::space::Space;
use crate::shader::{File, Queue, Shader, wgsl};

static MASKS: File = wgsl!("sparse/masks");
static MASK: File = wgsl!("sparse/mask");
static NO_MASK: File = wgsl!("sparse/no_mask");
static LISTED: File = wgsl!("sparse/listed");
static MASKED: File = wgsl!("sparse/masked", MASKS);
static FINISH: File = wgsl!("sparse/masked_finish", MASKS);

/// How many blocks a workgroup can list. Half as many are more than any step along k.
const LIST_LENGTH: usize = 1024;
/// The masks are on the device, so plans expect one block in this many to be on.
const EXPECTED_SPARSITY: usize = 4;

/// A product as the engine sees it.
struct Posed {
    product: Product,
    loaders: [Strided; 2],
    block: usize,
    /// Of `a` and `b`, as `[batch.., lines, k]`.
    operand_masks: [Option<View>; 2],
    output_mask: Option<View>,
    /// Whether it is `bᵀ × aᵀ`, so that a few columns are a few rows.
    is_transposed: bool,
}

impl Posed {
    fn new(MaskedMatmul { factors, block, a_mask, b_mask, output_mask }: &MaskedMatmul) -> Posed {
        let mut operands = [factors.a.clone(), Strided::transposed(&factors.b)];
        let mut operand_masks = [a_mask.clone(), b_mask.as_ref().map(Strided::transposed)];
        let mut output_mask = output_mask.clone();
        let [m, n] = operands.each_ref().map(|view| view.layout.shape[view.layout.rank() - 2]);
        let is_transposed = n <= FEW_ROWS && n < m;
        if is_transposed {
            operands.reverse();
            operand_masks.reverse();
            output_mask = output_mask.as_ref().map(Strided::transposed);
        }
        let loaders = [Strided::left(&operands[0]), Strided::rows(&operands[1])];
        let product =
            Product::of(&operands[0], if is_transposed { m } else { n }, loaders[0].runs, loaders[1].runs);
        Posed { product, loaders, block: *block, operand_masks, output_mask, is_transposed }
    }

    /// Whether masks shorten k.
    fn is_listed(&self) -> bool {
        self.operand_masks.iter().any(Option::is_some)
    }

    /// Into how many parts k must be split for each to fit a list, with room for rounding it to whole steps.
    fn fewest_parts(&self) -> usize {
        let blocks = self.product.k.div_ceil(self.block);
        if self.is_listed() && blocks > LIST_LENGTH { blocks.div_ceil(LIST_LENGTH / 2) } else { 1 }
    }

    /// Whether each mask has one entry for all of a tile's lines, and the list has room beside the engine.
    fn takes(&self, tiling: &Tiling, gpu: &Gpu) -> bool {
        let lines = [tiling.rows.min(self.product.m), tiling.columns.min(self.product.n)];
        let is_uniform = |(lines, mask): (usize, &Option<View>)| {
            lines <= self.block || mask.is_none() && self.output_mask.is_none()
        };
        lines.into_iter().zip(&self.operand_masks).all(is_uniform)
            && tiling.workgroup_bytes(&self.product) + 4 * (LIST_LENGTH + tiling.threads)
                <= gpu.workgroup_bytes
    }

    /// A mask keeps tiles narrow and so few, if one or two rows meet columns of `b` that are neighbours. Each thread
    /// then needs twice as many reads under way to keep the memory busy.
    fn deepened(&self, tiling: Tiling) -> Tiling {
        let is_starved = tiling.is_thin() && tiling.rows <= 2 && !self.product.runs[1].is_along_k;
        Tiling { depth: tiling.depth << usize::from(is_starved), ..tiling }
    }

    fn bind_loaders(&self, shader: &mut Shader) {
        shader.constant("LIST_LENGTH", LIST_LENGTH).flag("IS_LISTED", self.is_listed());
        let names = [["a", "a_stored", "a_mask"], ["b", "b_stored", "b_mask"]];
        for (([name, stored, mask_name], loader), mask) in
            names.into_iter().zip(&self.loaders).zip(&self.operand_masks)
        {
            let scales = mask.as_ref().is_some_and(|mask| mask.dtype != DType::Bool);
            shader.include_as(&LISTED, name).flag(format_args!("{}_SCALES", name.to_uppercase()), scales);
            loader.bind(shader, stored);
            bind_mask(shader, mask_name, mask.as_ref());
        }
    }

    /// What masks.wgsl needs.
    fn bind_output_mask(&self, shader: &mut Shader) {
        bind_mask(shader.constant("BLOCK", self.block), "output_mask", self.output_mask.as_ref());
    }

    fn bind_finish(&self, shader: &mut Shader, output: &View) {
        let Product { m, n, .. } = self.product;
        let [row_step, column_step] = if self.is_transposed { [1, m] } else { [n, 1] };
        shader.include(&FINISH).arg("row_step", row_step).arg("column_step", column_step);
        bind_output(shader, output, column_step == 1 && n % 4 == 0);
    }
}

fn bind_mask(shader: &mut Shader, name: &'static str, mask: Option<&View>) {
    let Some(mask) = mask else {
        shader.include_as(&NO_MASK, name);
        return;
    };
    let lines = mask.layout.rank() - 2;
    shader.include_as(&MASK, name).read(name, mask, 1);
    shader.arg(format_args!("{name}_line_stride"), mask.layout.strides[lines]);
    shader.arg(format_args!("{name}_block_stride"), mask.layout.strides[lines + 1]);
    Space::new([mask.layout.select(0..lines)]).bind(shader, [name]);
}

/// The bytes of the partial sums that no plan can do without, if k is very long.
pub fn needed_scratch(masked: &MaskedMatmul) -> usize {
    let posed = Posed::new(masked);
    match posed.fewest_parts() {
        1 => 0,
        parts => 4 * posed.product.partial_shape(parts).iter().product::<usize>(),
    }
}

impl Job for MaskedMatmul {
    type Plan = Plan;

    fn plans(&self, gpu: &Gpu) -> Vec<Plan> {
        let posed = Posed::new(self);
        let tilings = posed.product.tilings(gpu).into_iter().filter(|tiling| posed.takes(tiling, gpu));
        // With fewer tiles on, each has more of the adapter to itself.
        let (mut product, mut roomier) = (posed.product, *gpu);
        if posed.is_listed() {
            product.k = product.k.div_ceil(EXPECTED_SPARSITY);
        } else {
            roomier.cores *= EXPECTED_SPARSITY;
        }
        let plans = product.ranked(&roomier, tilings.map(|tiling| posed.deepened(tiling))).into_iter();
        plans.map(|plan| Plan { parts: plan.parts.max(posed.fewest_parts()), ..plan }).collect()
    }

    fn enqueue(&self, plan: &Plan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let posed = Posed::new(self);
        let load = |shader: &mut Shader| {
            posed.bind_loaders(shader);
            posed.bind_output_mask(shader);
        };
        let finish = |shader: &mut Shader| {
            // The sums of a split are finished by a shader of their own.
            if plan.parts > 1 {
                posed.bind_output_mask(shader);
            }
            posed.bind_finish(shader, &self.factors.output);
        };
        posed.product.enqueue(plan, gpu, queue, &MASKED, load, finish)
    }
}
