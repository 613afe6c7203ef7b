//! What each node of a snapshot does, and where its elements will lie.
//!
//! Every computed array is row-major, so all layouts are known before anything runs.

use wootz_kernel::{Layout, Op};

use super::snapshot::{Entry, NodeId, Snapshot};
use crate::graph::{Absorbs, KernelRule, Lowering, Operation, Part, ProductRule, Source, ViewRule};
use crate::ops::Identity;
use crate::{Array, Error, Result};

pub(super) enum Role<'a> {
    /// It has a value already.
    Ready,
    /// The memory of `base`, which is no alias itself, under `layout`.
    Alias {
        rule: &'a dyn ViewRule,
        base: NodeId,
        layout: Box<Layout>,
    },
    Source(Source),
    Elementwise(Op),
    Product(&'a dyn ProductRule),
    /// `layout` is the result's, where that is not row-major.
    Kernel {
        rule: &'a dyn KernelRule,
        layout: Option<Box<Layout>>,
    },
    /// This result of a bundle, whose step stores it.
    Part(usize),
}

pub(super) struct Roles<'a> {
    pub(super) snapshot: &'a Snapshot,
    roles: Vec<Role<'a>>,
}

impl<'a> Roles<'a> {
    pub(super) fn new(snapshot: &'a Snapshot) -> Result<Self> {
        let mut roles = Roles { snapshot, roles: Vec::with_capacity(snapshot.entries.len()) };
        for (node, entry) in snapshot.entries.iter().enumerate() {
            let role = match entry.array.operation() {
                _ if entry.ready.is_some() => Role::Ready,
                _ if entry.size == 0 => Role::Kernel { rule: &Empty, layout: None },
                Operation::Single(primitive) => roles.of(primitive.lowering(), node)?,
                Operation::Bundle(bundle) => roles.of(bundle.joint.lowering(), node)?,
                Operation::Part(Part { index, forwards: None }) => Role::Part(index),
                Operation::Part(_) => roles.of_view(&Identity::Argument, snapshot.inputs(node)[0]),
            };
            roles.roles.push(role);
        }
        Ok(roles)
    }

    fn of(&self, lowering: Lowering<'a>, node: NodeId) -> Result<Role<'a>> {
        Ok(match lowering {
            Lowering::Source(source) => Role::Source(source),
            Lowering::View(rule) => self.of_view(rule, self.snapshot.inputs(node)[0]),
            Lowering::Elementwise(op) => Role::Elementwise(op),
            Lowering::Product(rule) => Role::Product(rule),
            Lowering::Kernel(rule) => Role::Kernel { rule, layout: None },
            Lowering::Replay(rule) => Role::Kernel { rule, layout: None },
            Lowering::Forward(_) => unreachable!("a snapshot goes round a bundle that only forwards"),
            Lowering::Never(reason) => return Err(Error::invalid("eval", reason)),
        })
    }

    fn of_view(&self, rule: &'a dyn ViewRule, input: NodeId) -> Role<'a> {
        if let Some(layout) = rule.layout(&self.layout(input)) {
            return Role::Alias { rule, base: self.base(input), layout: Box::new(layout) };
        }
        let layout = rule.layout(&Layout::contiguous(self.array(input).shape()));
        Role::Kernel {
            rule: &Copy,
            layout: Some(Box::new(layout.expect("every view takes a row-major input"))),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.roles.len()
    }

    pub(super) fn role(&self, node: NodeId) -> &Role<'a> {
        &self.roles[node]
    }

    pub(super) fn entry(&self, node: NodeId) -> &'a Entry {
        &self.snapshot.entries[node]
    }

    pub(super) fn array(&self, node: NodeId) -> &'a Array {
        &self.snapshot.entries[node].array
    }

    /// The node that owns this one's memory.
    pub(super) fn base(&self, node: NodeId) -> NodeId {
        if let Role::Alias { base, .. } = self.roles[node] { base } else { node }
    }

    /// The layout that the node has, or would have if it were stored.
    pub(super) fn layout(&self, node: NodeId) -> Layout {
        let array = self.array(node);
        match &self.roles[node] {
            Role::Ready => array.stored().expect("a ready node is stored").layout.clone(),
            Role::Alias { layout, .. } | Role::Kernel { layout: Some(layout), .. } => (**layout).clone(),
            _ => Layout::contiguous(array.shape()),
        }
    }

    /// The parts of a bundle that are still needed, each with its index.
    pub(super) fn parts(&self, bundle: NodeId) -> impl Iterator<Item = (usize, NodeId)> {
        (bundle + 1..self.len()).map_while(|node| match self.roles[node] {
            Role::Part(index) => Some((index, node)),
            _ => None,
        })
    }

    /// The rule of an alias, and the node that it views.
    pub(super) fn view_of(&self, node: NodeId) -> Option<(&'a dyn ViewRule, NodeId)> {
        let Role::Alias { rule, .. } = self.roles[node] else { return None };
        Some((rule, self.snapshot.inputs(node)[0]))
    }
}

/// An array with no elements needs no kernel, but it inherits the index checks of what it waits for.
#[derive(Hash)]
struct Empty;

impl KernelRule for Empty {
    fn lower(&self, step: &mut super::StepBuilder) {
        step.views_from(0);
        step.output();
    }
}

/// Writes the input in row-major order, for a view that its strides cannot express.
#[derive(Hash)]
struct Copy;

impl KernelRule for Copy {
    fn absorbs(&self, _: usize) -> Absorbs {
        Absorbs::Writer
    }

    fn lower(&self, step: &mut super::StepBuilder) {
        let (buffer, input) = (step.output().buffer, step.input(0));
        let layout = Layout::contiguous(&input.shape);
        step.write(0, wootz_kernel::View { buffer, dtype: input.dtype, layout });
    }
}
