//! The vocabulary that wootz's graph and its back ends share.
//!
//! The graph lowers every op to one of a few [`Kernel`] descriptions, and a [`Backend`] plans and runs
//! those. Neither knows anything else of the other.

mod backend;
mod dtype;
mod element;
mod error;
mod expr;
mod kernel;
mod key;
mod layout;
pub mod pool;
mod scalar;
mod sequence;
mod set_up;
mod shape;

pub use backend::{Backend, Buffer, IndexCheck, Limits, Memory, MemoryLimits, MemoryUsage, PendingCheck};
pub use dtype::{DType, Kind};
pub use element::Element;
pub use error::{Error, Result};
pub use expr::{BinaryOp, Expr, Instruction, Op, UnaryOp, Value};
pub use half::{bf16, f16};
pub use kernel::{
    Addend, Attended, Attention, AttentionGradient, AttentionShape, Band, Bounds, Communicator, Conv,
    ConvAxis, ConvShape, Exchange, ExchangeOp, Factors, Formula, Gather, GatheredMatmul, Indices, Input,
    Kernel, Map, MaskedMatmul, Matmul, Packed, Picks, Quantization, QuantizationMode, QuantizedMatmul,
    Reduce, ReduceOp, Rows, RowsOp, Scan, ScanOp, Scatter, ScatterOp, SegmentedMatmul, Site, Sort, Transfer,
    View, WeightGradient,
};
pub use key::Key;
pub use layout::{Layout, Strides, collapse};
pub use num_complex::Complex32 as c64;
pub use scalar::Scalar;
pub use sequence::{Place, Recording, Sequence};
pub use set_up::SetUp;
pub use shape::Shape;
