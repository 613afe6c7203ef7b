//! The kernel descriptions: all that a back end has to implement.
//!
//! A description is plain data. Unless its type says otherwise, its outputs hold at least one element,
//! no two of their elements share an address, and they overlap no input.

mod attention;
mod conv;
mod exchange;
mod formula;
mod indexing;
mod matmul;
mod quantized;
mod reduce;
mod sort;
mod sparse;

pub use attention::{Attended, Attention, AttentionGradient, AttentionShape, Band};
pub use conv::{Conv, ConvAxis, ConvShape, WeightGradient};
pub use exchange::{Communicator, Exchange, ExchangeOp, Site, Transfer};
pub use formula::{Formula, Input, Map};
pub use indexing::{Bounds, Gather, Indices, Scatter, ScatterOp};
pub use matmul::{Addend, Matmul};
pub use quantized::{Packed, Picks, Quantization, QuantizationMode, QuantizedMatmul};
pub use reduce::{Reduce, ReduceOp, Rows, RowsOp, Scan, ScanOp};
pub use sort::Sort;
pub use sparse::{Factors, GatheredMatmul, MaskedMatmul, SegmentedMatmul};

use crate::{DType, Layout};

/// An array that a kernel reads or writes.
#[derive(Clone, Debug, PartialEq, Hash)]
pub struct View {
    /// Which of the launch's buffers holds it.
    pub buffer: usize,
    /// The type of its elements.
    pub dtype: DType,
    /// Where its elements lie.
    pub layout: Layout,
}

impl View {
    /// The same buffer and dtype under another layout.
    pub fn with_layout(&self, layout: Layout) -> View {
        View { buffer: self.buffer, dtype: self.dtype, layout }
    }

    /// The bytes of its distinct elements.
    pub fn bytes(&self) -> usize {
        let distinct =
            self.layout.axes().map(|(length, stride)| if stride == 0 { length.min(1) } else { length });
        distinct.product::<usize>() * self.dtype.size()
    }
}

/// One unit of work for a back end.
#[derive(Clone, Debug, PartialEq, Hash)]
#[allow(clippy::large_enum_variant, reason = "boxing would add an allocation to every launch")]
pub enum Kernel {
    /// A formula at every element.
    Map(Map),
    /// A total along some axes.
    Reduce(Reduce),
    /// Running totals along one axis.
    Scan(Scan),
    /// A softmax, logsumexp or norm of each row.
    Rows(Rows),
    /// The order of each row.
    Sort(Sort),
    /// Dense matrix products.
    Matmul(Matmul),
    /// Products with blocks switched off.
    MaskedMatmul(MaskedMatmul),
    /// Products of matrices that indices pick.
    GatheredMatmul(GatheredMatmul),
    /// Products over ranges of the inner axis.
    SegmentedMatmul(SegmentedMatmul),
    /// Products with packed weights.
    QuantizedMatmul(QuantizedMatmul),
    /// A convolution, or the gradient of its input.
    Conv(Conv),
    /// The gradient of a convolution's weight.
    WeightGradient(WeightGradient),
    /// Attention that stores no scores.
    Attention(Attention),
    /// The gradients of attention's queries, keys and values.
    AttentionGradient(AttentionGradient),
    /// Reading at indices.
    Gather(Gather),
    /// Updating at indices.
    Scatter(Scatter),
    /// Communication with other processes.
    Exchange(Exchange),
}

impl Kernel {
    /// The kind of kernel, in lower case.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Map(_) => "map",
            Self::Reduce(_) => "reduce",
            Self::Scan(_) => "scan",
            Self::Rows(_) => "rows",
            Self::Sort(_) => "sort",
            Self::Matmul(_) => "matmul",
            Self::MaskedMatmul(_) => "masked matmul",
            Self::GatheredMatmul(_) => "gathered matmul",
            Self::SegmentedMatmul(_) => "segmented matmul",
            Self::QuantizedMatmul(_) => "quantized matmul",
            Self::Conv(_) => "conv",
            Self::WeightGradient(_) => "weight gradient",
            Self::Attention(_) => "attention",
            Self::AttentionGradient(_) => "attention gradient",
            Self::Gather(_) => "gather",
            Self::Scatter(_) => "scatter",
            Self::Exchange(_) => "exchange",
        }
    }

    /// What is fused into it, if anything can be: a map's formula, a prologue or an epilogue.
    pub fn formula(&self) -> Option<&Formula> {
        match self {
            Self::Map(Map { formula, .. })
            | Self::Reduce(Reduce { prologue: formula, .. })
            | Self::Matmul(Matmul { epilogue: formula, .. })
            | Self::QuantizedMatmul(QuantizedMatmul { epilogue: formula, .. })
            | Self::Conv(Conv { epilogue: formula, .. })
            | Self::WeightGradient(WeightGradient { epilogue: formula, .. }) => Some(formula),
            _ => None,
        }
    }

    /// The views that it only reads.
    pub fn inputs(&self) -> Vec<&View> {
        match self {
            Self::Map(map) => map.formula.arrays().collect(),
            Self::Reduce(reduce) => reduce.prologue.arrays().collect(),
            Self::Scan(Scan { input, .. }) | Self::Sort(Sort { input, .. }) => vec![input],
            Self::Rows(rows) => [&rows.input].into_iter().chain(&rows.weight).chain(&rows.bias).collect(),
            Self::Matmul(matmul) => {
                let c = matmul.addend.as_ref().map(|addend| &addend.c);
                [&matmul.a, &matmul.b].into_iter().chain(c).chain(matmul.epilogue.arrays()).collect()
            }
            Self::MaskedMatmul(masked) => [&masked.factors.a, &masked.factors.b]
                .into_iter()
                .chain(masked.masks().into_iter().flatten())
                .collect(),
            Self::GatheredMatmul(gathered) => {
                values(gathered.indices()).chain([&gathered.factors.a, &gathered.factors.b]).collect()
            }
            Self::SegmentedMatmul(SegmentedMatmul { factors, segments }) => {
                segments.iter().chain([&factors.a, &factors.b]).collect()
            }
            Self::QuantizedMatmul(product) => values(product.indices())
                .chain([&product.a])
                .chain(product.weights.views())
                .chain(product.epilogue.arrays())
                .collect(),
            Self::Conv(Conv { input, weight: other, epilogue, .. })
            | Self::WeightGradient(WeightGradient { input, cotangent: other, epilogue, .. }) => {
                [input, other].into_iter().chain(epilogue.arrays()).collect()
            }
            Self::Attention(attention) => attention.attended.views().collect(),
            Self::AttentionGradient(AttentionGradient {
                attended, cotangent, statistics, row_sums, ..
            }) => attended.views().chain([cotangent, statistics, row_sums]).collect(),
            Self::Gather(gather) => values(&gather.indices).chain([&gather.source]).collect(),
            Self::Exchange(exchange) => exchange.separate_input().into_iter().collect(),
            Self::Scatter(scatter) => {
                let source = (!scatter.is_in_place()).then_some(&scatter.source);
                values(&scatter.indices).chain([&scatter.updates]).chain(source).collect()
            }
        }
    }

    /// The views that it writes.
    pub fn outputs(&self) -> &[View] {
        match self {
            Self::Map(Map { outputs, .. })
            | Self::Matmul(Matmul { outputs, .. })
            | Self::QuantizedMatmul(QuantizedMatmul { outputs, .. })
            | Self::Conv(Conv { outputs, .. })
            | Self::WeightGradient(WeightGradient { outputs, .. })
            | Self::Attention(Attention { outputs, .. }) => outputs,
            Self::AttentionGradient(gradient) => &gradient.outputs,
            Self::Reduce(Reduce { output, .. })
            | Self::Scan(Scan { output, .. })
            | Self::Rows(Rows { output, .. })
            | Self::Gather(Gather { output, .. })
            | Self::Exchange(Exchange { output, .. })
            | Self::Sort(Sort { output, .. })
            | Self::MaskedMatmul(MaskedMatmul { factors: Factors { output, .. }, .. })
            | Self::GatheredMatmul(GatheredMatmul { factors: Factors { output, .. }, .. })
            | Self::SegmentedMatmul(SegmentedMatmul { factors: Factors { output, .. }, .. })
            | Self::Scatter(Scatter { output, .. }) => std::slice::from_ref(output),
        }
    }
}

fn values<'a>(indices: impl IntoIterator<Item = &'a Indices>) -> impl Iterator<Item = &'a View> {
    indices.into_iter().map(|indices| &indices.values)
}
