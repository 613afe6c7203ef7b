//! The block-masked product: tasks keep to whole blocks, and are cut by how many of those are live.

use wootz_kernel::{DType, MaskedMatmul, Result};

use super::balance::{WRITE, balance};
use super::{Masks, legal_plan};
use crate::Cpu;
use crate::matmul::live::Live;
use crate::matmul::plan::Method;
use crate::matmul::product::Product;
use crate::matmul::{Machine, Plan, Problem, Task, cut};
use crate::runtime::{Launch, chunks};

/// The most columns of a packed block. Its live parts lie where they would if all were live.
const WIDEST: usize = 512;
/// The most steps of a packed block.
const DEEPEST: usize = 2048;

/// The plan of this rank, and the problem that it is for.
pub fn masked_plan(cpu: &Cpu, product: &MaskedMatmul, rank: usize) -> Option<(Problem, Plan)> {
    let MaskedMatmul { factors, block, a_mask, b_mask, output_mask } = product;
    let has_same_masks = |axis| {
        a_mask.is_none() && output_mask.is_none() && b_mask.iter().all(|mask| mask.layout.strides[axis] == 0)
    };
    let problem = Problem::folding(&factors.a, &factors.b, has_same_masks);
    let mut machine = Machine::new(cpu, &problem);
    machine.tile = machine.tile.within_blocks();

    let scales = product.masks().map(|mask| mask.is_some_and(|mask| mask.dtype != DType::Bool));
    let mut plan = legal_plan(&problem, &machine, rank, |plan| {
        let packs = |operand: usize| match plan.method {
            Method::Tiles { pack, .. } => pack[operand ^ usize::from(plan.swapped)],
            _ => true,
        };
        // The result's mask multiplies whole sums.
        (0..2).all(|operand| !scales[operand] || packs(operand))
            && !(scales[2] && plan.task[2] < problem.depth)
    })?;
    let most = Live::MOST * block;
    if matches!(plan.method, Method::Tiles { .. }) {
        plan.task = plan.task.map(|size| size.next_multiple_of(*block));
        plan.block[0] = plan.block[0].next_multiple_of(*block);
    } else {
        plan.task = [
            plan.task[0],
            plan.task[1].next_multiple_of(*block).min(most),
            plan.task[2].next_multiple_of(*block),
        ];
        plan.block[0] = plan.task[1];
    }
    plan.block[1] = plan.block[1].next_multiple_of(*block).min(most);
    Some((problem, plan))
}

/// Runs a [`MaskedMatmul`]. `cache` is the bytes of the second-level cache.
pub fn masked_matmul(
    launch: &Launch,
    masked: &MaskedMatmul,
    problem: &Problem,
    plan: &Plan,
    cache: usize,
) -> Result<()> {
    let (masks, block) = (Masks::new(launch, masked, problem, plan, cache)?, masked.block);
    let dense = masked.factors.dense();
    let product = Product::new(launch, &dense, None, problem, &grown(plan, &masks));
    let work = |task: &Task| {
        let (pattern, k_per_step) = (masks.pattern(task.result % problem.batch), plan.method.k_per_step());
        let mut work = 0.0;
        for rows in chunks(task.rows.clone(), block) {
            for columns in chunks(task.columns.clone(), block) {
                let steps = task.depth.start / k_per_step..task.depth.end.div_ceil(k_per_step);
                let live = chunks(steps, Live::MOST * masks.grain).map(|steps| {
                    pattern.live(rows.clone(), columns.clone(), steps).bits.count_ones() as usize
                });
                work += (rows.len() * columns.len() * (live.sum::<usize>() * masks.grain + WRITE)) as f64;
            }
        }
        work
    };
    let tasks = (0..plan.tasks(&product.problem)).map(|index| product.task(index));
    let tasks = balance(launch.memory, tasks, launch.threads, [block; 2], work)?;
    product
        .run(Some(&masks), tasks.len(), &|index| (tasks[index].clone(), product.sides(tasks[index].result)))
}

/// The sparser the operands, the deeper and wider a packed block may be before its live parts fill the cache.
fn grown(plan: &Plan, masks: &Masks) -> Plan {
    let Method::Tiles { pack: [_, true], .. } = plan.method else { return *plan };
    let deepest = (Live::MOST * masks.block).min(DEEPEST * plan.method.k_per_step());
    let wanted = ((plan.block[1] as f64 / masks.density().sqrt()) as usize).min(deepest).max(plan.block[1]);
    Plan { block: [plan.task[1].min(WIDEST), cut(plan.task[2], 1, wanted, masks.block)], ..*plan }
}
