//! Reading an Einstein summation, and choosing the order of its products. Both need only shapes.

use crate::{Error, Result, Shape};

const OP: &str = "einsum";

/// The time to choose an order grows with the cube of this.
const MOST_OPERANDS: usize = 128;

/// Up to this many operands every order is tried, which for five are 180.
const FEW_OPERANDS: usize = 5;

/// Names an axis: an ASCII letter, or under an ellipsis a number that counts up to [`Shape::MAX_RANK`].
pub(super) type Label = u8;

/// A set of labels, a bit for each.
pub(super) type Labels = u128;

pub(super) fn set_of(labels: &[Label]) -> Labels {
    labels.iter().fold(0, |set, label| set | 1 << label)
}

pub(super) fn has(set: Labels, label: Label) -> bool {
    set >> label & 1 == 1
}

fn members(set: Labels) -> impl Iterator<Item = Label> {
    std::iter::successors(Some(set), |rest| Some(rest & rest.wrapping_sub(1)))
        .take_while(|&rest| rest != 0)
        .map(|rest| rest.trailing_zeros() as Label)
}

/// The order in which [`einsum`](crate::einsum) multiplies, and what that saves.
#[derive(Clone, Debug, PartialEq)]
pub struct EinsumPath {
    /// Each step takes two operands out of the list, by their places, and appends their product.
    pub steps: Vec<[usize; 2]>,
    /// The cost of one loop over every subscript.
    pub naive: EinsumCost,
    /// The cost of the steps.
    pub optimized: EinsumCost,
}

/// What a summation costs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct EinsumCost {
    /// The most subscripts that vary at once.
    pub scaling: u32,
    /// The multiplications and additions.
    pub flops: f64,
}

impl EinsumCost {
    fn then(self, next: EinsumCost) -> EinsumCost {
        EinsumCost { scaling: self.scaling.max(next.scaling), flops: self.flops + next.flops }
    }
}

/// An equation that fits its operands' shapes.
pub(super) struct Equation {
    /// For each axis of each operand; `None` where an axis of length 1 is broadcast.
    pub(super) inputs: Vec<Vec<Option<Label>>>,
    pub(super) output: Vec<Label>,
    lengths: [usize; Labels::BITS as usize],
}

impl Equation {
    pub(super) fn new(text: &str, shapes: &[&[usize]]) -> Result<Equation> {
        let text = text.replace(' ', "");
        let (inputs, output) = text.split_once("->").map_or((&text[..], None), |(i, o)| (i, Some(o)));
        let (named, given) = (inputs.split(',').count(), shapes.len());
        if named != given {
            return Err(Error::invalid(OP, format!("{text:?} names {named} operands, but got {given}")));
        } else if given > MOST_OPERANDS {
            return Err(Error::invalid(OP, format!("takes at most {MOST_OPERANDS} operands, not {given}")));
        }

        let mut lengths = [1; Labels::BITS as usize];
        let (mut seen, mut seen_again, mut terms) = (0, 0, Vec::new());
        for (term, &shape) in inputs.split(',').zip(shapes) {
            let misfit = |why: &str| {
                Error::invalid(OP, format!("{term:?} does not fit shape {}: {why}", Shape::from(shape)))
            };
            let labels = labels_of(term, |letters| shape.len().saturating_sub(letters))?;
            if labels.len() != shape.len() {
                return Err(misfit("each axis needs one subscript"));
            }
            for (&label, &length) in labels.iter().zip(shape) {
                let known = &mut lengths[usize::from(label)];
                if labels.iter().zip(shape).any(|(&other, &its)| other == label && its != length) {
                    return Err(misfit("a repeated subscript needs axes of one length"));
                } else if *known == 1 {
                    *known = length;
                } else if length != 1 && length != *known {
                    return Err(misfit(&format!("the axis of length {length} has length {known} elsewhere")));
                }
                seen_again |= seen & 1 << label;
                seen |= 1 << label;
            }
            terms.push(labels);
        }

        let unnamed: Labels = seen & ((1 << Shape::MAX_RANK) - 1);
        let output = match output {
            Some(term) => labels_of(term, |_| unnamed.count_ones() as usize)?,
            None => members(unnamed | seen & !seen_again).collect(),
        };
        if set_of(&output).count_ones() as usize != output.len() {
            return Err(Error::invalid(OP, format!("the output of {text:?} repeats a subscript")));
        } else if set_of(&output) & !seen != 0 {
            return Err(Error::invalid(
                OP,
                format!("the output of {text:?} has a subscript that no input has"),
            ));
        }
        let unless_broadcast = |(label, &length)| Some(label).filter(|&l| lengths[usize::from(l)] == length);
        let inputs = terms.into_iter().zip(shapes);
        let inputs = inputs.map(|(term, shape)| term.into_iter().zip(*shape).map(unless_broadcast).collect());
        Ok(Equation { inputs: inputs.collect(), output, lengths })
    }

    pub(super) fn path(&self) -> EinsumPath {
        let sets =
            self.inputs.iter().map(|axes| axes.iter().flatten().fold(0, |set, label| set | 1 << label));
        let operands: Vec<Labels> = sets.collect();
        let naive = self.cost(&operands, set_of(&self.output));
        let (steps, cost) = self.order(&operands);
        EinsumPath { optimized: if steps.is_empty() { naive } else { cost }, steps, naive }
    }

    /// The cheapest order of few operands. Of more, it first takes the pair whose product frees the most memory.
    fn order(&self, operands: &[Labels]) -> (Vec<[usize; 2]>, EinsumCost) {
        let mut pairs = self.pairs(operands);
        if operands.len() > FEW_OPERANDS {
            let growth = |&(pair, product): &([usize; 2], Labels)| {
                let [a, b] = pair.map(|place| operands[place]);
                (a & b == 0, self.size(product) - self.size(a) - self.size(b))
            };
            let ranked = pairs.into_iter().map(|pair| (growth(&pair), pair));
            let best = ranked.min_by(|(x, _), (y, _)| x.0.cmp(&y.0).then(x.1.total_cmp(&y.1)));
            pairs = best.into_iter().map(|(_, pair)| pair).collect();
        }
        let orders = pairs.into_iter().map(|(pair, product)| {
            let others = (0..operands.len()).filter(|place| !pair.contains(place));
            let rest: Vec<_> = others.map(|place| operands[place]).chain([product]).collect();
            let (mut steps, cost) = self.order(&rest);
            steps.insert(0, pair);
            (steps, self.cost(&pair.map(|place| operands[place]), product).then(cost))
        });
        orders.min_by(|(_, x), (_, y)| x.flops.total_cmp(&y.flops)).unwrap_or_default()
    }

    /// Every pair of operands, with those of its labels that the output or another operand needs.
    fn pairs(&self, operands: &[Labels]) -> Vec<([usize; 2], Labels)> {
        let uses = operands.iter().copied().chain([set_of(&self.output)]);
        let [_, twice, thrice] = uses.fold([0; 3], |[once, twice, thrice], set| {
            [once | set, twice | once & set, thrice | twice & set]
        });
        let pairs = (0..operands.len()).flat_map(|i| (i + 1..operands.len()).map(move |j| [i, j]));
        let product = |a: Labels, b: Labels| (a ^ b) & twice | a & b & thrice;
        pairs.map(|[i, j]| ([i, j], product(operands[i], operands[j]))).collect()
    }

    fn cost(&self, operands: &[Labels], result: Labels) -> EinsumCost {
        let all = operands.iter().fold(0, |all, set| all | set);
        let operations = (operands.len() - 1).max(1) + usize::from(all != result);
        EinsumCost { scaling: all.count_ones(), flops: self.size(all) * operations as f64 }
    }

    fn size(&self, set: Labels) -> f64 {
        members(set).map(|label| self.lengths[usize::from(label)] as f64).product()
    }
}

/// The labels of one term. From the count of its letters, `covered` tells how many axes its ellipsis stands for.
fn labels_of(term: &str, covered: impl Fn(usize) -> usize) -> Result<Vec<Label>> {
    let (before, after, count) = match term.split_once("...") {
        Some((before, after)) => (before, after, covered(before.len() + after.len())),
        None => (term, "", 0),
    };
    if let Some(other) = before.chars().chain(after.chars()).find(|c| !c.is_ascii_alphabetic()) {
        return Err(Error::invalid(
            OP,
            format!("{term:?} may have letters and one ellipsis, but not {other:?}"),
        ));
    }
    // They end at one number, since broadcasting aligns the last axes.
    let unnamed = (Shape::MAX_RANK - count..Shape::MAX_RANK).map(|label| label as Label);
    Ok(before.bytes().chain(unnamed).chain(after.bytes()).collect())
}
