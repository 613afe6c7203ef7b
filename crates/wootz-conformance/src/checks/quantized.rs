//! Products with packed weights.

use wootz_kernel::{DType, Formula, Indices, Kernel, Packed, Picks, QuantizedMatmul, Scalar, Shape, View};

use super::epilogues::{Epilogue, any_outputs};
use super::gathered;
use super::matmul::Family::{self, Batched, Deep, Large, Long, Many, Thin, Tiles};
use super::packings::{Packing, affine};
use crate::Trial;
use crate::case::Case;
use crate::draw::{Contents, Data, Draw, FactorRecipe, PackedRecipe};
use crate::reference::store;
use crate::trial::Standard;

/// A product to draw.
#[derive(Clone, Copy)]
struct Recipe {
    packed: PackedRecipe,
    is_transposed: bool,
}

fn views_mut(weights: &mut Packed) -> impl Iterator<Item = &mut View> {
    [&mut weights.codes, &mut weights.scales].into_iter().chain(&mut weights.biases)
}

impl Recipe {
    fn new(draw: &mut Draw, Packing { dtype, format, is_transposed }: Packing, data: Data) -> Recipe {
        Recipe {
            packed: PackedRecipe { factors: FactorRecipe::of_layer(draw, dtype, data), format },
            is_transposed,
        }
    }

    fn any_data(draw: &mut Draw, packing: Packing) -> Recipe {
        let data = draw.pick(&[Data::Whole, Data::Whole, Data::Fractions]);
        Recipe::new(draw, packing, data)
    }

    /// `[m, n, k]` with a whole number of groups in a row, and the rows and columns of the weights.
    fn in_groups(self, mut sizes: [usize; 3]) -> ([usize; 3], [usize; 2]) {
        let [across, along] = if self.is_transposed { [1, 2] } else { [2, 1] };
        sizes[along] = sizes[along].next_multiple_of(self.packed.format.group_size);
        (sizes, [sizes[across], sizes[along]])
    }

    /// The product with no epilogue and no outputs yet, and the shape of those.
    fn draw(self, draw: &mut Draw, family: Family) -> (QuantizedMatmul, Shape) {
        let (Recipe { packed, is_transposed }, (batch, sizes)) = (self, family.sizes(draw));
        let sizes = match family {
            Thin => {
                let k = draw.pick(&[100, 600, 1100, 4200]);
                let n = draw.budget(300_000) / (k * batch.size());
                [sizes[0].min(sizes[1]), draw.length(n), draw.long_length(k)]
            }
            Large => [sizes[0] / 2, sizes[1], sizes[2]],
            Many => [sizes[0].min(3), sizes[1].min(5), sizes[2].min(5)],
            _ => sizes,
        };
        let ([m, n, k], [rows, columns]) = self.in_groups(sizes);
        let [of_a, of_weights] = [(); 2].map(|()| -> Shape {
            batch.iter().map(|&length| if draw.one_in(3) { 1 } else { length }).collect()
        });
        let a = packed.factors.operand(draw, 0, [&of_a, &batch], [m, k], |_, _, _| true);
        let contents = packed.contents(draw, of_weights.size() * rows * columns);
        let mut weights = packed.place(draw, &of_weights.followed_by(&[rows]), columns, &contents);
        for view in views_mut(&mut weights) {
            view.layout = view.layout.broadcast(&batch.followed_by(&view.layout.shape[batch.len()..]));
        }
        if packed.factors.is_awkward && draw.one_in(4) {
            // Either the codes or the groups have one row for all.
            let repeated = if draw.rng.bool() { 0..1 } else { 1..3 };
            for (_, view) in views_mut(&mut weights).enumerate().filter(|(i, _)| repeated.contains(i)) {
                view.layout.strides[batch.len()] = 0;
            }
        }
        let epilogue = Formula::product(a.dtype);
        let product =
            QuantizedMatmul { a, weights, is_transposed, picks: None, epilogue, outputs: Vec::new() };
        (product, batch.followed_by(&[m, n]))
    }

    fn plain_case(self, draw: &mut Draw, family: Family) -> Case {
        let (product, shape) = self.draw(draw, family);
        let (QuantizedMatmul { a, weights, .. }, [m, n, k], mut period) = (&product, product.sizes(), None);
        if self.packed.factors.data == Data::Fractions && shape.size() == m * n && m > 3 {
            // Three rows over and over, so that equal rows fall on every place in a tile.
            let rows = draw.values(Data::Fractions, a.dtype, 3 * k);
            store(a, &mut draw.arena.buffers[a.buffer], rows.into_iter().cycle());
            period = Some(3 * n);
        } else if draw.one_in(6) {
            // A NaN must reach its own row or columns, and no other.
            let (view, nan) = match (&weights.biases, weights.format.bits, weights.format.group_size) {
                _ if draw.rng.bool() => (a, Scalar::Float(f64::NAN)),
                (Some(biases), ..) => (draw.pick(&[biases, &weights.scales]), Scalar::Float(f64::NAN)),
                (None, 8, _) => (&weights.codes, Scalar::Int(0x7f00)),
                (None, _, 16) => (&weights.scales, Scalar::Int(0x7f)),
                _ => (a, Scalar::Float(f64::NAN)),
            };
            let position = draw.rng.usize(..view.layout.size());
            draw.arena.overwrite(view, position, nan);
        }
        let outputs = vec![draw.output(a.dtype, &shape)];
        Case { period, ..draw.finish(Kernel::QuantizedMatmul(QuantizedMatmul { outputs, ..product })) }
    }

    fn picked_case(self, draw: &mut Draw, is_flawed: bool, is_repetitive: bool) -> Case {
        let Recipe { packed, is_transposed } = self;
        let gathered = gathered::Recipe { factors: packed.factors, is_flawed, is_repetitive };
        let [positions, count, m, n, k] = gathered::sizes(draw);
        let ([m, n, k], [rows, columns]) = self.in_groups([m, n, k]);
        let (a, a_indices) = gathered.left_operand(draw, [positions, m, k]);
        let (spread, is_sorted) = gathered::order(draw);
        let (indices, is_used) = gathered.indices(draw, 1, positions, count, spread);

        let (mut contents, first) = (Contents::default(), packed.contents(draw, rows * columns));
        for is_used in is_used {
            match is_used {
                true if is_repetitive => contents.append(&first),
                true => contents.append(&packed.contents(draw, rows * columns)),
                false => contents.append(&packed.contents(draw, rows * columns).spoilt()),
            }
        }
        let mut weights = packed.place(draw, &[count, rows], columns, &contents);
        let [step, scale_step] = [&weights.codes, &weights.scales].map(|view| view.layout.strides[0]);
        for View { layout, .. } in views_mut(&mut weights) {
            (layout.shape[0], layout.strides[0]) = (positions, 0);
        }
        let picks =
            Some(Picks { a_indices, weight_indices: Indices { step, ..indices }, scale_step, is_sorted });
        let (epilogue, outputs) =
            (Formula::product(a.dtype), vec![draw.contiguous_output(a.dtype, &[positions, m, n])]);
        let product = QuantizedMatmul { a, weights, is_transposed, picks, epilogue, outputs };
        Case { period: is_repetitive.then_some(m * n), ..draw.finish(Kernel::QuantizedMatmul(product)) }
    }
}

/// Products of many rows: tiled, long, deep and batched.
pub fn quantized_products(trial: &mut Trial, packings: &[Packing]) {
    for (family, count) in [(Tiles, 6), (Long, 1), (Deep, 3), (Batched, 3), (Many, 1), (Large, 1)] {
        trial.cases(count, Standard::Reference, |draw| {
            let packing = draw.in_turn(packings);
            Recipe::any_data(draw, packing).plain_case(draw, family)
        });
    }
    // A short sum of fractions shows any bits that operands or partial sums lose on the way.
    trial.cases(packings.len(), Standard::Reference, |draw| {
        let packing = draw.in_turn(packings);
        Recipe::new(draw, packing, Data::Fractions).plain_case(draw, Tiles)
    });
}

/// Products of one to a few rows.
pub fn thin_quantized_products(trial: &mut Trial, packings: &[Packing]) {
    trial.cases(18, Standard::Reference, |draw| {
        let packing = draw.in_turn(packings);
        Recipe::any_data(draw, packing).plain_case(draw, Thin)
    });
}

/// Every affine width in groups of this size, with few rows and with many. Other seeds give it the other dtypes.
pub fn quantized_widths(trial: &mut Trial, group_size: usize) {
    const WIDTHS: [usize; 7] = [1, 2, 3, 4, 5, 6, 8];
    for family in [Thin, Tiles] {
        trial.cases(WIDTHS.len(), Standard::ReferenceSampled, |draw| {
            let (dtype, bits) = (draw.in_step(&[DType::BF16, DType::F32, DType::F16]), draw.in_step(&WIDTHS));
            let packing = Packing { is_transposed: !draw.one_in(4), ..affine(dtype, bits, group_size) };
            Recipe::any_data(draw, packing).plain_case(draw, family)
        });
    }
}

/// As [`gathered_products`](super::gathered_products), with packed weights.
pub fn picked_quantized_products(trial: &mut Trial, packings: &[Packing]) {
    for (count, is_flawed, is_repetitive) in [(14, false, false), (4, false, true), (3, true, false)] {
        trial.cases(count, Standard::Reference, |draw| {
            let packing = draw.in_step(packings);
            let recipe = match is_repetitive {
                true => Recipe::new(draw, packing, Data::Fractions),
                false => Recipe::any_data(draw, packing),
            };
            recipe.picked_case(draw, is_flawed, is_repetitive)
        });
    }
}

/// As [`epilogues`](super::epilogues), with packed weights.
pub fn quantized_epilogues(trial: &mut Trial, packings: &[Packing]) {
    // Sums of whole numbers are the same by every plan, unless they are deep enough to be rounded.
    for (count, standard, data, families) in [
        (6, Standard::StepsSampled, Data::Whole, &[Thin, Tiles][..]),
        (9, Standard::StepsFirstPlan, Data::Fractions, &[Thin, Tiles, Deep, Batched]),
    ] {
        trial.cases(count, standard, |draw| {
            let (epilogue, family, packing) =
                (draw.in_turn(&Epilogue::ALL), draw.in_turn(families), draw.pick(packings));
            let (product, shape) = Recipe::new(draw, packing, data).draw(draw, family);
            let epilogue = epilogue.formula(draw, packing.dtype, &shape);
            let outputs = any_outputs(draw, &epilogue, &shape);
            draw.finish(Kernel::QuantizedMatmul(QuantizedMatmul { epilogue, outputs, ..product }))
        });
    }
}
