//! A kernel together with the contents of its buffers.

use std::fmt;

use wootz_kernel::{
    Attention, AttentionGradient, Conv, GatheredMatmul, Input, Kernel, Layout, MaskedMatmul, Matmul, Picks,
    QuantizedMatmul, View, WeightGradient,
};

use crate::clues;

/// What fills a buffer outside its view: a NaN in every floating-point dtype.
pub const POISON: u8 = 0xff;

/// One launch. Each view that it reads has a buffer of its own, and so has each that it writes.
pub struct Case {
    pub kernel: Kernel,
    pub buffers: Vec<Vec<u8>>,
    /// After how many elements the first output must repeat itself, because rows of the input do.
    pub period: Option<usize>,
}

impl Case {
    /// Whether the kernel reads the buffer of this output too.
    pub fn updates_in_place(&self, output: &View) -> bool {
        matches!(&self.kernel, Kernel::Scatter(scatter) if scatter.is_in_place())
            || self.kernel.inputs().iter().any(|input| input.buffer == output.buffer)
    }
}

fn describe(Layout { shape, strides, offset }: &Layout) -> String {
    format!("{shape}, strides {strides:?}, offset {offset}")
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "    {}", self.kernel.name())?;
        match &self.kernel {
            Kernel::Reduce(reduce) => write!(f, " {:?} along {:?}", reduce.op, reduce.axes)?,
            Kernel::Scan(s) => {
                write!(f, " {:?} along {}, reverse {}, inclusive {}", s.op, s.axis, s.reverse, s.inclusive)?
            }
            Kernel::Rows(rows) => write!(f, " {:?}, weight {}", rows.op, rows.weight.is_some())?,
            Kernel::Matmul(matmul) => {
                let beta = matmul.addend.as_ref().map_or(0.0, |addend| addend.beta);
                write!(f, " alpha {}, beta {beta}, TF32 {}", matmul.alpha, matmul.allow_tf32)?;
            }
            Kernel::Conv(Conv { shape, allow_tf32, .. })
            | Kernel::WeightGradient(WeightGradient { shape, allow_tf32, .. }) => {
                write!(f, " {shape:?}, TF32 {allow_tf32}")?
            }
            Kernel::Sort(sort) => write!(f, " to places {}, pivot {:?}", sort.gives_places, sort.pivot)?,
            Kernel::MaskedMatmul(MaskedMatmul { factors, block, .. }) => {
                write!(f, " in blocks of {block}, TF32 {}", factors.allow_tf32)?
            }
            Kernel::GatheredMatmul(GatheredMatmul { factors, a_indices, is_sorted, .. }) => {
                let indexed = if a_indices.is_some() { "a and b" } else { "b" };
                write!(f, " indexing {indexed}, called sorted {is_sorted}, TF32 {}", factors.allow_tf32)?
            }
            Kernel::SegmentedMatmul(segmented) => write!(f, ", TF32 {}", segmented.factors.allow_tf32)?,
            Kernel::QuantizedMatmul(QuantizedMatmul { weights, is_transposed, picks, .. }) => {
                write!(f, " {:?}, transposed {is_transposed}", weights.format)?;
                if let Some(Picks { scale_step, is_sorted, .. }) = picks {
                    write!(f, ", scale step {scale_step}, called sorted {is_sorted}")?;
                }
            }
            Kernel::Scatter(s) => {
                write!(f, " {:?}, in place {}, rows {}", s.op, s.is_in_place(), describe(&s.rows))?
            }
            Kernel::Attention(Attention { attended, .. })
            | Kernel::AttentionGradient(AttentionGradient { attended, .. }) => {
                write!(f, " scale {}, {:?}, TF32 {}", attended.scale, attended.band, attended.allow_tf32)?
            }
            Kernel::Map(_) | Kernel::Gather(_) | Kernel::Exchange(_) => {}
        }
        let inputs = self.kernel.inputs().into_iter().map(|view| ("reads", view));
        for (verb, view) in inputs.chain(self.kernel.outputs().iter().map(|view| ("writes", view))) {
            write!(f, "\n    {verb} buffer {}: {} {}", view.buffer, view.dtype, describe(&view.layout))?;
        }
        let formula = match &self.kernel {
            Kernel::Map(map) => &map.formula,
            Kernel::Reduce(reduce) => &reduce.prologue,
            Kernel::Matmul(Matmul { epilogue, .. })
            | Kernel::QuantizedMatmul(QuantizedMatmul { picks: None, epilogue, .. })
            | Kernel::Conv(Conv { epilogue, .. })
            | Kernel::WeightGradient(WeightGradient { epilogue, .. }) => epilogue,
            _ => return clues::write_selections(self, f),
        };
        for input in &formula.inputs {
            if let Input::Offsets(layout) = input {
                write!(f, "\n    offsets of {}", describe(layout))?;
            }
        }
        if formula.expr.instructions.len() > 1 {
            write!(f, "\n   ")?;
            for (value, instruction) in formula.expr.instructions.iter().enumerate() {
                write!(f, " {value}: {} = {:?};", instruction.dtype, instruction.op)?;
            }
            write!(f, "\n    results {:?}, scalars {:?}", formula.expr.results, formula.scalars)?;
        }
        Ok(())
    }
}
