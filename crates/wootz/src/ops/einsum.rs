//! Einstein summation, as a series of matrix products.

use super::axes::named;
use super::einsum_plan::{EinsumPath, Equation, Label, Labels, has, set_of};
use crate::{Array, DType, Result, Shape};

/// The sum of products that `equation` describes, as in NumPy, of at most 128 operands.
///
/// Operands are multiplied two at a time, in the order of [`einsum_path`]. Axes of length 1 broadcast.
///
/// ```
/// # use wootz::*;
/// let a = arange(0, 4, 1, DType::F32)?.reshape(&[2, 2])?;
/// assert_eq!(einsum("ij,kj->ik", &[a.clone(), a.clone()])?.to_vec::<f32>()?, [1.0, 3.0, 3.0, 13.0]);
/// assert_eq!(einsum("...ii", &[a])?.item::<f32>()?, 3.0);
/// # Ok::<(), Error>(())
/// ```
pub fn einsum(equation: &str, operands: &[Array]) -> Result<Array> {
    let equation = parsed(equation, operands)?;
    let dtype = operands.iter().map(Array::dtype).fold(DType::Bool, DType::promote);
    let terms =
        operands.iter().zip(&equation.inputs).map(|(array, axes)| Term::new(&array.astype(dtype)?, axes));
    let (mut terms, output) = (terms.collect::<Result<Vec<_>>>()?, set_of(&equation.output));
    for [first, second] in equation.path().steps {
        let (b, a) = (terms.remove(second), terms.remove(first));
        let needed = terms.iter().fold(output, |needed, term| needed | term.set());
        terms.push(a.times(b, needed)?);
    }
    terms.remove(0).summed_to(output)?.arranged(&equation.output)
}

/// The order in which [`einsum`] would multiply: the cheapest for up to five operands, and a greedy one for more.
///
/// ```
/// # use wootz::*;
/// let (matrix, vector) = (ones(&[100, 100], DType::F32)?, ones(&[100], DType::F32)?);
/// let path = einsum_path("ij,jk,k", &[matrix.clone(), matrix, vector])?;
/// assert_eq!((path.steps, path.optimized.flops), (vec![[1, 2], [0, 1]], 40_000.0));
/// # Ok::<(), Error>(())
/// ```
pub fn einsum_path(equation: &str, operands: &[Array]) -> Result<EinsumPath> {
    Ok(parsed(equation, operands)?.path())
}

fn parsed(equation: &str, operands: &[Array]) -> Result<Equation> {
    Equation::new(equation, &operands.iter().map(Array::shape).collect::<Vec<_>>())
}

/// An array with a different label on each axis.
struct Term {
    array: Array,
    labels: Vec<Label>,
}

impl Term {
    /// Drops the axes that are broadcast, and takes the diagonal where a label is repeated.
    fn new(array: &Array, axes: &[Option<Label>]) -> Result<Term> {
        let mut array = array.squeeze(named((0..axes.len()).filter(|&axis| axes[axis].is_none())))?;
        let mut labels: Vec<Label> = axes.iter().flatten().copied().collect();
        let repeat = |labels: &[Label]| {
            (0..labels.len()).find_map(|j| Some((labels[..j].iter().position(|&l| l == labels[j])?, j)))
        };
        while let Some((first, second)) = repeat(&labels) {
            array = array.diagonal(0, first as isize, second as isize)?;
            let label = labels.remove(second);
            labels.remove(first);
            labels.push(label);
        }
        Ok(Term { array, labels })
    }

    fn set(&self) -> Labels {
        set_of(&self.labels)
    }

    /// Its labels that are in `set`, in its own order.
    fn among(&self, set: Labels) -> Vec<Label> {
        self.labels.iter().copied().filter(|&label| has(set, label)).collect()
    }

    fn axis(&self, label: Label) -> Option<usize> {
        self.labels.iter().position(|&own| own == label)
    }

    /// The length along each label, which is 1 for those that it lacks.
    fn lengths(&self, labels: &[Label]) -> Shape {
        labels.iter().map(|&label| self.axis(label).map_or(1, |axis| self.array.shape()[axis])).collect()
    }

    /// Its array with an axis for each of `labels`, which include its own.
    fn arranged(&self, labels: &[Label]) -> Result<Array> {
        self.array
            .permuted(labels.iter().filter_map(|&label| self.axis(label)))?
            .reshape(&self.lengths(labels))
    }

    fn summed_to(self, needed: Labels) -> Result<Term> {
        let summed = (0..self.labels.len()).filter(|&axis| !has(needed, self.labels[axis]));
        Ok(Term { array: self.array.sum(named(summed))?, labels: self.among(needed) })
    }

    /// The product, summed over the labels that are not `needed`.
    fn times(self, other: Term, needed: Labels) -> Result<Term> {
        let shared = self.set() & other.set();
        let (a, b) = (self.summed_to(needed | shared)?, other.summed_to(needed | shared)?);
        // If merging the summed axes takes a copy, it should be of the smaller operand.
        let larger = if a.array.size() >= b.array.size() { &a } else { &b };
        let (batch, inner) = (larger.among(shared & needed), larger.among(shared & !needed));
        let (rows, columns) = (a.among(!shared), b.among(!shared));
        if inner.is_empty() {
            let labels = [&larger.labels[..], &a.among(!larger.set()), &b.among(!larger.set())].concat();
            return Ok(Term { array: a.arranged(&labels)?.mul(b.arranged(&labels)?)?, labels });
        }
        let dtype = a.array.dtype();
        if rows.is_empty() && columns.is_empty() && dtype.is_inexact() {
            // Dot products reuse nothing, and a reduction reads its operands in any layout.
            let wide = |term: &Term| term.arranged(&larger.labels)?.astype(dtype.widened());
            let dots = Term { array: wide(&a)?.mul(wide(&b)?)?, labels: larger.labels.clone() };
            return Ok(Term { array: dots.summed_to(needed)?.array.astype(dtype)?, labels: batch });
        }
        let matrices = |term: &Term, down: &[Label], across: &[Label]| {
            let shape =
                term.lengths(&batch).followed_by(&[down, across].map(|axes| term.lengths(axes).size()));
            term.arranged(&[&batch, down, across].concat())?.reshape(&shape)
        };
        let product = matrices(&a, &rows, &inner)?.matmul(&matrices(&b, &inner, &columns)?)?;
        let shape = a.lengths(&batch).followed_by(&a.lengths(&rows)).followed_by(&b.lengths(&columns));
        Ok(Term { array: product.reshape(&shape)?, labels: [batch, rows, columns].concat() })
    }
}
