//! The ops. A primitive stands in one file with its public functions and all of its rules; the other files
//! hold compositions, which need no rules of their own.

mod arrange;
mod attention;
mod attention_fused;
mod attention_unfused;
mod axes;
mod binary;
mod bitcast;
mod borders;
mod broadcast;
mod cast;
mod compare;
mod complex;
mod concatenate;
mod conv;
mod conv_settings;
mod creation;
mod cross_entropy;
mod depends;
mod division;
mod einsum;
mod einsum_plan;
mod factors;
mod gather;
mod gather_mm;
mod hadamard;
mod identity;
mod index;
pub(crate) mod limits;
mod masked_mm;
mod matmul;
mod norm;
mod operand;
mod operators;
mod per_axis;
mod pool;
mod quantized;
mod ranks;
mod reduce;
mod reshape;
mod scan;
mod scatter;
mod segmented_mm;
mod select;
mod selection;
mod shortcut;
mod sides;
mod slice;
mod slice_update;
mod softmax;
mod sort;
mod standardize;
mod statistics;
mod strided;
mod subscript;
mod tapers;
mod tensor_products;
mod transpose;
mod unary;
mod windows;

pub use arrange::{meshgrid, stack};
pub use attention::{AttentionOptions, scaled_dot_product_attention};
pub use axes::{Axes, keep};
pub use borders::Border;
pub use broadcast::{broadcast_arrays, broadcast_shapes};
pub use complex::complex;
pub use concatenate::concatenate;
pub use conv_settings::{
    Conv, ConvTranspose, Overlap, conv_general, conv_transpose1d, conv_transpose2d, conv_transpose3d, conv1d,
    conv2d, conv3d, convolve,
};
pub(crate) use creation::{Given, positions};
pub use creation::{arange, eye, full, linspace, ones, scalar, tri, zeros};
pub use einsum::{einsum, einsum_path};
pub use einsum_plan::{EinsumCost, EinsumPath};
pub use gather_mm::{MatrixIndices, gather_mm};
pub(crate) use identity::Identity;
pub use index::At;
pub use masked_mm::{BlockMasks, block_masked_mm};
pub use matmul::{addmm, allow_tf32, set_allow_tf32};
pub use operand::Operand;
pub use per_axis::PerAxis;
pub use pool::Pool;
pub use quantized::{
    Quantization, QuantizationMode, Quantized, dequantize, from_fp8, gather_qmm, quantization, quantize,
    quantized_matmul, to_fp8,
};
pub use ranks::{Side, Unique};
pub use reshape::AUTO;
pub use scan::Run;
pub use segmented_mm::segmented_mm;
pub use select::select;
pub use slice::Span;
pub use standardize::Standardized;
pub use subscript::{Index, Subscript};
pub use tapers::{bartlett, blackman, hamming, hanning};
