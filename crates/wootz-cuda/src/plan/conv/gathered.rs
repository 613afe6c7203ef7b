//! The launch of multistage_conv.cuh, which convolutions and weight gradients share.

use std::fmt;
use std::hash::Hash;

use wootz_kernel::{DType, Result};

use super::loaders::Loader;
use super::phases::{Phases, PhasesType};
use crate::launch::{Args, Queue, Variant};
use crate::plan::matmul::epilogue::{Epilogue, EpilogueType};
use crate::plan::matmul::multistage::{self, Multistage, Step, tile};
use crate::plan::matmul::product::Product;
use crate::plan::matmul::schedule::Splits;

/// For `float64` and for older cards, where copies may need registers.
pub const GENERAL_TILES: &[Multistage] =
    &[tile(Step::Fma, [64, 64, 8], [2, 2], 2, 2), tile(Step::Fma, [32, 32, 8], [2, 1], 2, 4)];

/// A tile whose windows are gathered in copies of `width` channels.
#[derive(Clone, Copy)]
pub struct Gathered {
    pub tile: Multistage,
    pub width: usize,
}

/// The loader of a product's left operand, which tells the two kernels apart.
pub trait LeftLoader: Hash {
    const KERNEL: &str;

    fn type_name(&self, dtype: DType) -> String;
}

/// A convolution's windows.
impl LeftLoader for Loader {
    const KERNEL: &'static str = "multistage_conv";

    fn type_name(&self, _: DType) -> String {
        self.render()
    }
}

/// A weight gradient's cotangent.
impl LeftLoader for multistage::Loader {
    const KERNEL: &'static str = "multistage_gradient";

    fn type_name(&self, dtype: DType) -> String {
        self.render(dtype, 1)
    }
}

impl Gathered {
    /// Launches one product, whose two loaders have written themselves to `args`.
    pub fn launch(
        self,
        (a, b): (impl LeftLoader, Loader),
        (phases, channels): (&Phases, usize),
        (product, splits): (&Product, Splits),
        epilogue: &Epilogue,
        args: &mut Args,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        if phases.signature().is_spread {
            phases.write(args);
            args.narrow(channels);
        } else {
            splits.write(product, args);
        }
        let (tile, order) = (self.tile, self.tile.order(product, splits.count));
        order.write(args)?;
        let (epilogue, shared_bytes) = (epilogue.write(8, args, queue), tile.shared_bytes(product));
        phases.write_places(args);
        let (dtype, phases) = (product.dtype, phases.signature());
        let variant = GatheredVariant { tile, dtype, a, b, phases, epilogue, shared_bytes };
        queue.launch(&variant, tile.grid(&order, shared_bytes), args)
    }
}

impl fmt::Display for Gathered {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}, windows in copies of {}", self.tile, self.width)
    }
}

#[derive(Hash)]
struct GatheredVariant<'a, A> {
    tile: Multistage,
    dtype: DType,
    a: A,
    b: Loader,
    phases: PhasesType,
    epilogue: EpilogueType<'a>,
    shared_bytes: usize,
}

impl<A: LeftLoader> Variant for GatheredVariant<'_, A> {
    const NAME: &'static str = A::KERNEL;
    const HEADER: &'static str = "multistage_conv.cuh";

    fn source(&self) -> String {
        let Self { phases, shared_bytes, .. } = self;
        let (a, b) = (self.a.type_name(self.dtype), self.b.render());
        let walk = if phases.is_spread { format!("PhaseWalk<{phases}>") } else { "DenseWalk".into() };
        format!(
            "{}using A = {a};\nusing B = {b};\n{}using Kernel = Multistage<Step, A, B, {}, {shared_bytes}, {walk}>;",
            self.epilogue.render(),
            self.tile.render(self.dtype),
            phases.ending()
        )
    }
}
