//! The checks, by kernel. [`suite!`](crate::suite) makes tests of them.

mod attention;
mod conv;
mod epilogues;
mod gather;
mod gathered;
mod layers;
mod map;
mod masked;
mod matmul;
mod packings;
mod quantized;
mod rows;
mod scatter;
mod segmented;
mod sort;
mod totals;

pub use attention::*;
pub use conv::{Role, any_convolutions};
pub use epilogues::{epilogues, layer_epilogues};
pub use gather::{gathers, row_gathers};
pub use gathered::gathered_products;
pub use layers::*;
pub use map::{copies, expressions, operations};
pub use masked::{masked_products, thin_masked_products};
pub use matmul::{NN, NT, TN, TT, Transposes, products, tf32_products, thin_products};
pub use packings::*;
pub use quantized::*;
pub use rows::{norms, softmaxes};
pub use scatter::{flawed_scatters, row_scatters, scatter_orders, scatters};
pub use segmented::segmented_products;
pub use sort::{partitions, sorts, sorts_of_every_length};
pub use totals::{fused_reductions, reductions, scans};
use wootz_kernel::DType;
pub use wootz_kernel::ReduceOp::{ArgMax, ArgMin, Max, Min, Prod, Sum};
pub use wootz_kernel::ScatterOp;

/// Every dtype.
pub const ALL_DTYPES: [DType; 14] = DType::ALL;

const FLOATS: [DType; 4] = [DType::F32, DType::BF16, DType::F16, DType::F64];

fn dtypes_where(wanted: impl Fn(DType) -> bool) -> Vec<DType> {
    DType::ALL.into_iter().filter(|&dtype| wanted(dtype)).collect()
}
