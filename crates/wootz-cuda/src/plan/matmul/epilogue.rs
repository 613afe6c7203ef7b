//! The host's side of epilogue.cuh and split_k.cuh.

use wootz_kernel::{Addend, DType, Formula, Layout, Matmul, Result, Scalar, View};

use super::product::Product;
use crate::launch::{Args, Grid, Queue, Variant};
use crate::plan::formula::{Bound, Role, Signature};
use crate::plan::render::{HEAVY, type_name, weight};
use crate::plan::space::{Space, vector_width};
use crate::plan::team::Team;

pub struct Epilogue<'a> {
    formula: Bound<'a>,
    dtype: DType,
    /// `alpha` and `beta`, unless the sums are rounded as they are.
    factors: Option<[f64; 2]>,
    rows: usize,
    columns: usize,
}

impl<'a> Epilogue<'a> {
    /// The one that `matmul` asks for.
    pub fn of(matmul: &'a Matmul, product: &Product) -> Epilogue<'a> {
        let Matmul { alpha, addend, epilogue, outputs, .. } = matmul;
        Self::new(epilogue, outputs, product.dtype, *alpha, addend.as_ref(), product)
    }

    /// The one that stores sums of `dtype` by `formula`, in planes that are as large as the product's.
    pub fn new(
        formula: &'a Formula,
        outputs: &[View],
        dtype: DType,
        alpha: f64,
        addend: Option<&Addend>,
        product: &Product,
    ) -> Epilogue<'a> {
        let (c, shape) = (addend.map(|addend| &addend.c), &outputs[0].layout.shape);
        let formula = Bound::new(formula, c, outputs, |layouts| Space::of_lines(shape, layouts.cloned()));
        let factors = addend.map(|addend| [alpha, addend.beta]).or((alpha != 1.0).then_some([alpha, 0.0]));
        Epilogue { formula, dtype, factors, rows: product.a.rows, columns: product.b.rows }
    }

    /// The one for a product with a plane for each of `groups`, which lie side by side in the outputs' rows.
    pub fn of_groups(formula: &'a Formula, outputs: &[View], dtype: DType, groups: usize) -> Epilogue<'a> {
        let (rows, columns) = (outputs[0].layout.shape[0], outputs[0].layout.shape[1] / groups);
        Self::rearranged(formula, outputs, dtype, rows, |layout| {
            let strides = [layout.strides[1] * columns as isize, layout.strides[0], layout.strides[1]];
            Layout {
                shape: [groups, rows, columns].into(),
                strides: strides[..].into(),
                offset: layout.offset,
            }
        })
    }

    /// The one that sees each array through `rearrange`, as lines of which `rows` make a plane.
    pub fn rearranged(
        formula: &'a Formula,
        outputs: &[View],
        dtype: DType,
        rows: usize,
        rearrange: impl Fn(&Layout) -> Layout,
    ) -> Epilogue<'a> {
        let shape = rearrange(&outputs[0].layout).shape;
        let formula =
            Bound::new(formula, None, outputs, |layouts| Space::of_lines(&shape, layouts.map(rearrange)));
        Epilogue { formula, dtype, factors: None, rows, columns: shape[shape.len() - 1] }
    }

    fn width(&self, most: usize) -> usize {
        let width = self.formula.store_width(most.min(vector_width(self.dtype)));
        if self.columns.is_multiple_of(width) { width } else { 1 }
    }

    /// What it adds to a tile's time.
    pub fn effort(&self) -> Effort {
        let is_matrix = |layout: &Layout| layout.strides.iter().rev().take(2).all(|&stride| stride != 0);
        let read_or_written = self.formula.arrays().count() - 1;
        let matrices =
            self.formula.arrays().filter(|(.., layout)| is_matrix(layout)).count().saturating_sub(1);
        let (is_vectorised, operations) = (self.width(8) > 1, weight(self.formula.expr()).min(4 * HEAVY));
        let adds_matrix =
            self.formula.arrays().any(|(role, _, layout)| role == Role::Addend && is_matrix(layout));
        Effort { is_vectorised, operations, matrices, vectors: read_or_written - matrices, adds_matrix }
    }

    /// Writes the `Epilogue`, for vectors of at most `most_width`.
    pub fn write(&self, most_width: usize, args: &mut Args, queue: &dyn Queue) -> EpilogueType<'a> {
        self.formula.write(args, queue);
        for factor in self.factors.unwrap_or_default() {
            args.field(Scalar::Float(factor).to_bytes(if self.dtype == DType::F64 {
                DType::F64
            } else {
                DType::F32
            }));
        }
        args.narrow(self.rows).narrow(self.columns);
        EpilogueType {
            formula: self.formula.signature(self.width(most_width)),
            dtype: self.dtype,
            scaled: self.factors.is_some(),
        }
    }

    /// Has `multiply` enqueue a product that ends in this epilogue, by way of partial sums if K is split.
    pub fn enqueue_product(
        &self,
        product: &Product,
        splits: usize,
        queue: &mut dyn Queue,
        multiply: impl FnOnce(&Epilogue, &mut dyn Queue) -> Result<()>,
    ) -> Result<()> {
        if splits == 1 {
            return multiply(self, queue);
        }
        let partials = Self::enqueue_partials(product, splits, queue, multiply)?;
        self.enqueue_after_sum(&partials, splits, queue)
    }

    /// Has `multiply` enqueue a product that stores its partial sums, and returns those.
    pub fn enqueue_partials(
        product: &Product,
        splits: usize,
        queue: &mut dyn Queue,
        multiply: impl FnOnce(&Epilogue, &mut dyn Queue) -> Result<()>,
    ) -> Result<View> {
        let ([m, n, _], dtype) = (product.sizes(), product.dtype.widened());
        let layout = Layout::contiguous(&[splits * product.batch.size() * m, n]);
        let partials = [View { buffer: queue.scratch(layout.size() * dtype.size())?, dtype, layout }];
        multiply(&Epilogue::new(&Formula::product(dtype), &partials, dtype, 1.0, None, product), queue)?;
        let [partials] = partials;
        Ok(partials)
    }

    /// Enqueues the sum of `splits` sets of partial sums, and this epilogue after it. What a line of theirs
    /// has beyond its columns is dropped.
    pub fn enqueue_after_sum(&self, partials: &View, splits: usize, queue: &mut dyn Queue) -> Result<()> {
        const THREADS: usize = 128;
        let mut args = Args::default();
        let epilogue = self.write(vector_width(partials.dtype), &mut args, queue);
        let width = epilogue.formula.width;
        let (vectors, size) =
            (partials.layout.size() / splits / width, splits.div_ceil(8).next_power_of_two().min(32));
        let team = Team { size, spacing: (32 / size).max(4) };
        team.write(
            args.pointer(queue.start_of(partials))
                .divisor(partials.layout.shape[1] / width)
                .divisor(self.rows),
        );
        args.narrow(vectors).narrow(splits);
        queue.launch(&SumVariant(epilogue), Grid::new(team.blocks(vectors, THREADS), THREADS), &mut args)
    }
}

/// An epilogue as the cost model sees it.
#[derive(Clone, Copy, Hash)]
pub struct Effort {
    pub is_vectorised: bool,
    pub operations: usize,
    /// The operands beyond the one output: whole ones, and those that repeat along an axis.
    pub matrices: usize,
    pub vectors: usize,
    /// Whether one of the whole ones is `c`, which is needed before the sums are rounded.
    pub adds_matrix: bool,
}

impl Effort {
    /// That of storing the product densely, which depends on its operands alone.
    pub fn plain(product: &Product) -> Effort {
        let is_vectorised = product.b.rows.is_multiple_of(vector_width(product.dtype));
        Effort { is_vectorised, operations: 0, matrices: 0, vectors: 0, adds_matrix: false }
    }
}

/// All that the code of an epilogue depends on.
#[derive(Hash)]
pub struct EpilogueType<'a> {
    formula: Signature<'a>,
    dtype: DType,
    scaled: bool,
}

impl EpilogueType<'_> {
    /// Defines `Ending`.
    pub fn render(&self) -> String {
        format!(
            "{}using Ending = Epilogue<{}, Formula, {}>;\n",
            self.formula.render(),
            type_name(self.dtype),
            self.scaled
        )
    }
}

#[derive(Hash)]
struct SumVariant<'a>(EpilogueType<'a>);

impl Variant for SumVariant<'_> {
    const NAME: &'static str = "sum_splits";
    const HEADER: &'static str = "split_k.cuh";

    fn source(&self) -> String {
        self.0.render() + "using Kernel = SumSplits<Ending>;"
    }
}
