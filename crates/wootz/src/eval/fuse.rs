//! Fusion: which nodes share a kernel, and which are stored.
//!
//! Nodes are visited from the last to the first, so that all of a node's uses are known when it is reached.
//! It joins the *earliest* of them or starts a step of its own. Every other use then comes later, so the
//! steps can never form a cycle; and as it joins only one, nothing is computed twice.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use wootz_kernel::{Layout, Limits, Op};

use super::roles::{Role, Roles};
use super::snapshot::NodeId;
use crate::graph::{Absorbs, Source};
use crate::{Device, Result};

/// The aliases through which a group sees a node, the one nearest the node first.
pub(super) type Route = SmallVec<[NodeId; 2]>;

/// Past this many views, a node is stored: every input of the group would have to be taken through them all.
const LONGEST_ROUTE: usize = 8;

/// A step may wait for this many arrays that are larger than what it takes from them.
pub(crate) const FEW_PARTS: usize = 4;

/// Keeping this many more elements of an array alive costs less than another kernel does.
pub(crate) const NEGLIGIBLE_SURPLUS: usize = 1 << 12;

pub(super) type GroupId = usize;

/// Nodes that become one formula, with at most one product at its head.
pub(super) struct Group {
    /// The node whose step evaluates the group.
    step: NodeId,
    device: Device,
    limits: Limits,
    /// Whether it may store members and take a product. A prologue may not.
    writes: bool,
    /// From the last to the first.
    pub(super) members: Vec<(NodeId, Route)>,
    /// What the members read from memory so far, each under the reader's route.
    pub(super) reads: SmallVec<[(NodeId, Route); 4]>,
    outputs: usize,
    has_product: bool,
}

/// A node that launches kernels.
pub(super) struct FusedStep {
    pub(super) node: NodeId,
    /// For a kernel rule, the group of each input that it absorbs. Otherwise the node's own group.
    pub(super) groups: SmallVec<[Option<GroupId>; 2]>,
}

pub(super) struct Fusion {
    /// In the order in which they run.
    pub(super) steps: Vec<FusedStep>,
    pub(super) groups: Vec<Group>,
    /// For each node, whether it gets memory of its own.
    pub(super) stored: Vec<bool>,
}

/// The earliest use of a node.
#[derive(Clone, PartialEq)]
struct Use {
    step: NodeId,
    /// `None` if that step needs the node in memory.
    within: Option<(GroupId, Route)>,
}

struct Fuser<'a> {
    roles: &'a Roles<'a>,
    first_use: Vec<Option<Use>>,
    /// See [`updates`].
    updates: Vec<bool>,
    /// For each step, the [large arrays](Self::large_bases) that it waits for so far.
    awaited: FxHashMap<NodeId, SmallVec<[NodeId; FEW_PARTS]>>,
    fusion: Fusion,
}

pub(super) fn fuse(roles: &Roles) -> Result<Fusion> {
    let fusion = Fusion { steps: Vec::new(), groups: Vec::new(), stored: vec![false; roles.len()] };
    let (first_use, awaited) = (vec![None; roles.len()], FxHashMap::default());
    let mut fuser = Fuser { roles, first_use, updates: updates(roles), awaited, fusion };
    for node in (0..roles.len()).rev() {
        fuser.place(node)?;
    }
    fuser.fusion.steps.reverse();
    Ok(fuser.fusion)
}

/// For each node of a plan that is repeated, whether it is a result that a map could write over a dying input.
/// A product cannot do that, so it stays out: weights then keep their place from one training step to the next.
fn updates(roles: &Roles) -> Vec<bool> {
    if !roles.snapshot.is_repeated {
        return Vec::new();
    }
    let mut follows = Vec::with_capacity(roles.len());
    for (node, entry) in roles.snapshot.entries.iter().enumerate() {
        let leads =
            |&input: &NodeId| follows[roles.base(input)] && roles.entry(roles.base(input)).size == entry.size;
        follows.push(match roles.role(node) {
            Role::Ready => !entry.held,
            Role::Elementwise(_) => roles.snapshot.inputs(node).iter().any(leads),
            _ => false,
        });
    }
    follows
        .iter()
        .zip(&roles.snapshot.entries)
        .map(|(&follows, entry)| follows && entry.wanted.is_some())
        .collect()
}

impl Fuser<'_> {
    fn place(&mut self, node: NodeId) -> Result<()> {
        let entry = self.roles.entry(node);
        let groups = match *self.roles.role(node) {
            Role::Ready | Role::Part(_) => return Ok(()),
            Role::Alias { base, .. } => {
                self.fusion.stored[base] |= entry.held;
                return Ok(());
            }
            // A source that is merely held stays lazy: computing it again is cheaper than reading it.
            Role::Source(_) if entry.wanted.is_none() && !self.fusion.stored[node] => return Ok(()),
            Role::Source(_) => SmallVec::from_elem(Some(self.new_group(node, true)?), 1),
            Role::Elementwise(_) | Role::Product(_) => {
                self.fusion.stored[node] |= entry.held;
                if let Some(Use { within: Some((group, route)), .. }) = self.first_use[node].take()
                    && self.can_join(node, group, &route)
                {
                    self.join(node, group, route);
                    return Ok(());
                }
                let group = self.new_group(node, true)?;
                self.fusion.stored[node] = false; // the group's first output is counted already
                self.join(node, group, Route::new());
                SmallVec::from_elem(Some(group), 1)
            }
            Role::Kernel { rule, .. } => {
                let inputs = self.roles.snapshot.inputs(node).iter().enumerate();
                inputs
                    .map(|(i, &input)| self.kernel_input(node, input, rule.absorbs(i)))
                    .collect::<Result<_>>()?
            }
        };
        self.fusion.stored[node] = true;
        self.fusion.steps.push(FusedStep { node, groups });
        Ok(())
    }

    fn kernel_input(&mut self, step: NodeId, input: NodeId, absorbs: Absorbs) -> Result<Option<GroupId>> {
        if absorbs == Absorbs::Nothing {
            self.need_in_memory(step, input);
            return Ok(None);
        }
        let group = self.new_group(step, absorbs == Absorbs::Writer)?;
        self.read(group, input, &Route::new());
        Ok(Some(group))
    }

    fn new_group(&mut self, step: NodeId, writes: bool) -> Result<GroupId> {
        let device = self.roles.entry(step).device;
        self.fusion.groups.push(Group {
            step,
            device,
            limits: device.backend()?.limits(),
            writes,
            members: Vec::new(),
            reads: SmallVec::new(),
            outputs: 1,
            has_product: false,
        });
        Ok(self.fusion.groups.len() - 1)
    }

    fn can_join(&self, node: NodeId, group: GroupId, route: &Route) -> bool {
        let (roles, group, stored) = (self.roles, &self.fusion.groups[group], self.fusion.stored[node]);
        // To be stored, or to come from a product, each element must be computed once, and in its own order.
        let whole = || group.writes && self.keeps_order(route);
        let (fits, new_reads) = match *roles.role(node) {
            Role::Elementwise(op) => {
                // Through a broadcast, an op is repeated for every copy. Only a cast costs too little to matter.
                let affordable = matches!(op, Op::Cast(_)) || !self.repeats(route);
                let reads = roles.snapshot.inputs(node).iter().filter(|&&input| !self.is_constant(input));
                let is_thrifty = affordable && !self.would_await_too_many(node, group.step);
                (is_thrifty && self.takes_any_layout(route) && (!stored || whole()), reads.count())
            }
            _ => {
                let is_update = self.updates.get(group.step) == Some(&true);
                (!group.has_product && whole() && !is_update && !self.would_hoard(node, group.step), 1)
            }
        };
        // A product counts as an operand, as it becomes one if the epilogue has to run on its own.
        let reads = group.reads.len() - 1 + new_reads + usize::from(group.has_product);
        let operands = reads + group.outputs + usize::from(stored);
        fits && roles.entry(node).device == group.device
            && operands <= group.limits.operands
            && group.members.len() < group.limits.operations
    }

    /// A concatenation runs when all of its parts can. Products that shrink their operands had better not wait for
    /// that, or a computation in chunks would hold every chunk's operands at once.
    fn would_hoard(&self, product: NodeId, step: NodeId) -> bool {
        let (roles, size) = (self.roles, self.roles.entry(product).size);
        let mut operands = roles.snapshot.inputs(product).iter().map(|&input| roles.entry(roles.base(input)));
        roles.snapshot.inputs(step).len() > FEW_PARTS
            && operands.any(|operand| operand.ready.is_none() && operand.size > size)
    }

    /// The same goes for ops on a small part of each of many arrays, be they joined or added up.
    fn would_await_too_many(&self, node: NodeId, step: NodeId) -> bool {
        let awaited = self.awaited.get(&step).map_or(&[][..], |awaited| awaited);
        awaited.len() + self.large_bases(node).filter(|base| !awaited.contains(base)).count() > FEW_PARTS
    }

    /// The arrays of which `node` reads only a part, and which this evaluation computes and then frees.
    fn large_bases(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        let (roles, size) = (self.roles, self.roles.entry(node).size);
        roles.snapshot.inputs(node).iter().map(|&input| roles.base(input)).filter(move |&base| {
            let entry = roles.entry(base);
            entry.size > size + NEGLIGIBLE_SURPLUS
                && !entry.held
                && !matches!(roles.role(base), Role::Ready | Role::Source(_))
        })
    }

    fn join(&mut self, node: NodeId, id: GroupId, route: Route) {
        let (roles, group) = (self.roles, &mut self.fusion.groups[id]);
        let (step, is_product) = (group.step, matches!(roles.role(node), Role::Product(_)));
        group.reads.retain(|(read, _)| roles.base(*read) != node);
        group.outputs += usize::from(self.fusion.stored[node]);
        group.has_product |= is_product;
        for &input in roles.snapshot.inputs(node) {
            if is_product { self.need_in_memory(step, input) } else { self.read(id, input, &route) }
        }
        self.fusion.groups[id].members.push((node, route));
        if !is_product {
            for base in self.large_bases(node).collect::<SmallVec<[_; 3]>>() {
                let awaited = self.awaited.entry(step).or_default();
                if !awaited.contains(&base) {
                    awaited.push(base);
                }
            }
        }
    }

    /// Notes that a member of `group`, itself seen through `outer`, has `input` as an operand.
    fn read(&mut self, group: GroupId, input: NodeId, outer: &Route) {
        let (base, route) = (self.roles.base(input), route_to(self.roles, input, outer));
        let is_source = matches!(self.roles.role(base), Role::Source(_));
        let step = self.fusion.groups[group].step;
        if route.is_none() || !self.is_constant(input) {
            let reads = &mut self.fusion.groups[group].reads;
            if !reads.iter().any(|read| read.0 == input && read.1 == *outer) {
                reads.push((input, Route::from_slice(outer)));
            }
        }
        match route {
            None => self.need_in_memory(step, input),
            Some(_) if is_source => {}
            Some(route) => self.note_use(base, Use { step, within: Some((group, route)) }),
        }
    }

    fn need_in_memory(&mut self, step: NodeId, input: NodeId) {
        let base = self.roles.base(input);
        self.fusion.stored[base] = true;
        self.note_use(base, Use { step, within: None });
    }

    fn note_use(&mut self, node: NodeId, new: Use) {
        let first = &mut self.first_use[node];
        self.fusion.stored[node] |= first.as_ref().is_some_and(|first| *first != new);
        match first {
            Some(first) if first.step < new.step || *first == new => {}
            // One step cannot both compute the node and read it some other way.
            Some(first) if first.step == new.step => first.within = None,
            _ => *first = Some(new),
        }
    }

    fn is_constant(&self, node: NodeId) -> bool {
        matches!(self.roles.role(node), Role::Source(Source::Constant(_)))
    }

    fn views<'r>(&'r self, route: &'r Route) -> impl Iterator<Item = (&'r [usize], Layout)> {
        route.iter().map(|&alias| {
            let (rule, input) = self.roles.view_of(alias).expect("a route is made of aliases");
            let shape = self.roles.array(input).shape();
            (shape, rule.layout(&Layout::contiguous(shape)).expect("every view takes a row-major input"))
        })
    }

    fn keeps_order(&self, route: &Route) -> bool {
        self.views(route)
            .all(|(input, view)| view.is_contiguous() && view.size() == input.iter().product::<usize>())
    }

    fn repeats(&self, route: &Route) -> bool {
        self.views(route).any(|(input, view)| view.size() > input.iter().product())
    }

    /// Whether the route applies to inputs of any layout. A column-major one with gaps and an offset stands for
    /// the worst of them: no two of its axes merge, and not even a vector is contiguous.
    fn takes_any_layout(&self, route: &Route) -> bool {
        route.iter().filter_map(|&alias| self.roles.view_of(alias)).all(|(rule, input)| {
            let reversed: crate::Shape = self.roles.array(input).shape().iter().rev().copied().collect();
            let mut worst = Layout::contiguous(&reversed).select((0..reversed.len()).rev());
            worst.strides.iter_mut().for_each(|stride| *stride *= 2);
            worst.offset = 1;
            rule.layout(&worst).is_some()
        })
    }
}

/// The route from the base of `input` to a group that sees `input` through `outer`, if ops can take it.
pub(super) fn route_to(roles: &Roles, input: NodeId, outer: &Route) -> Option<Route> {
    let (mut route, mut node) = (Route::from_slice(outer), input);
    while let Some((rule, viewed)) = roles.view_of(node) {
        if !rule.commutes() || route.len() == LONGEST_ROUTE {
            return None;
        }
        route.insert(0, node);
        node = viewed;
    }
    Some(route)
}
