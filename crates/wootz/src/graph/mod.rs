//! The graph of ops that have been called and not yet computed.

mod joint;
mod lock;
mod node;
mod primitive;
mod program;
mod trace;

pub(crate) use joint::{Bundle, Joint, JointCall, Part};
pub(crate) use lock::{Graph, Locked, lock, wait_for_an_evaluation, wake_waiters, watch_for_forks};
pub(crate) use node::{Inputs, Mark, Node, Operation, Spec, next_serial};
pub(crate) use primitive::{
    Absorbs, Call, Cotangents, KernelRule, Lowering, Primitive, ProductRule, Source, Tangents, ViewRule,
};
pub(crate) use program::Program;
pub(crate) use trace::Trace;
