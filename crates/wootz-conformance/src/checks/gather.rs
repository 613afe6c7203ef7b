//! Gather.

use wootz_kernel::{DType, Gather, Kernel, View};

use crate::Trial;
use crate::case::Case;
use crate::draw::{Data, Draw, Flaw, INDEX_DTYPES, IndexRecipe, Placement, Site, Spread};
use crate::trial::Standard;

fn gather(
    draw: &mut Draw,
    site: &Site,
    table: &View,
    recipe: impl FnMut(&mut Draw) -> IndexRecipe,
) -> Gather {
    let (layout, indices) = site.index(draw, &table.layout, recipe);
    let output = draw.arena.reserve(table.dtype, &site.shape, Placement::DENSE);
    Gather { source: table.with_layout(layout), indices, output }
}

fn plain_case(draw: &mut Draw, site: &Site, dtype: DType, recipe: IndexRecipe) -> Case {
    let table = draw.placed(Data::Anything, dtype, &site.table, Placement::DENSE);
    let gather = gather(draw, site, &table, |_| recipe);
    draw.finish(Kernel::Gather(gather))
}

/// Gathers of every dtype by one to four index arrays, with any strides, windows and bad indices.
pub fn gathers(trial: &mut Trial) {
    for (count, size, is_flawed) in [(18, 8000, false), (3, 200_000, false), (5, 8000, true)] {
        trial.cases(count, Standard::Reference, |draw| {
            let (dtype, arrays) = (draw.in_step(&DType::ALL), draw.in_step(&[1, 2, 3, 1, 4]));
            let row_rank = draw.pick(&[0, 1, 1, 1, 2]);
            let row = draw.shape(row_rank, 300);
            let site = Site::any(draw, arrays, &row, (draw.budget(size) / row.size()).max(4));
            let placement = draw.placement();
            let table = match draw.rng.bool() {
                true => draw.array(Data::Anything, dtype, &site.table),
                false => draw.placed(Data::Anything, dtype, &site.table, placement),
            };
            let gather = gather(draw, &site, &table, |draw| IndexRecipe::any(draw, is_flawed));
            let output = draw.contiguous_output(dtype, &site.shape);
            draw.finish(Kernel::Gather(Gather { output, ..gather }))
        });
    }
}

/// Dense tables: rows of one element to thousands, picks along lines, and each way for an index to be bad.
pub fn row_gathers(trial: &mut Trial) {
    trial.cases(24, Standard::Reference, |draw| {
        let width = draw.in_turn(&[1, 64, 3, 4104, 8, 1001, 2, 768]);
        let dtype = draw.in_turn(&[DType::BF16, DType::F32, DType::U8]);
        let rows = (draw.budget(200_000) / width).max(3);
        let site = Site::rows(draw.length(rows), draw.long_length(rows), &[width]);
        let spread = draw.pick(&[Spread::Uniform, Spread::Uniform, Spread::Zipf]);
        plain_case(draw, &site, dtype, IndexRecipe::plain(spread))
    });
    trial.cases(4, Standard::Reference, |draw| {
        let most = draw.budget(3000);
        let site = Site::along_lines(draw.rng.usize(2..70), draw.length(most), draw.length(most));
        plain_case(draw, &site, DType::F32, IndexRecipe::plain(Spread::Uniform))
    });
    trial.cases(32, Standard::Reference, |draw| {
        let (dtype, flaw) = (draw.in_turn(&INDEX_DTYPES), Some(draw.in_turn(&Flaw::ALL)));
        let count = draw.pick(&[50, 3000, draw.budget(60_000)]);
        let site = Site::rows(draw.length(100), draw.long_length(count), &[4]);
        plain_case(
            draw,
            &site,
            DType::F32,
            IndexRecipe { dtype, flaw, ..IndexRecipe::plain(Spread::Uniform) },
        )
    });
}
