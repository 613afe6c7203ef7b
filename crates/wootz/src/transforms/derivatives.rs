//! Forward and reverse differentiation.

use smallvec::{SmallVec, smallvec};

use super::cotangent::Cotangent;
use super::tape::Tape;
use crate::ops::Identity;
use crate::{Array, Error, Result, Tree};

/// The function that gives the gradient of `f`, whose result must have no axes.
///
/// The gradient has the structure and dtypes of the argument. Whatever `f` captures is a constant.
///
/// ```
/// # use wootz::*;
/// let cube = |x: &Array| x.pow(3);
/// assert_eq!(grad(grad(cube))(&scalar(2.0)?)?.item::<f32>()?, 12.0);
/// # Ok::<(), Error>(())
/// ```
pub fn grad<X: Tree>(f: impl Fn(&X) -> Result<Array>) -> impl Fn(&X) -> Result<X> {
    let both = value_and_grad(f);
    move |argument| Ok(both(argument)?.1)
}

/// The function that gives the result of `f` and its gradient.
///
/// `f` may return a tree. Its first array is then the loss, and the rest only come along.
pub fn value_and_grad<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>) -> impl Fn(&X) -> Result<(Y, X)> {
    move |argument| {
        let (outputs, tape) = record(&f, argument)?;
        let loss = outputs.arrays().into_iter().next();
        let loss = loss.ok_or_else(|| Error::invalid("grad", "the function returned no array"))?;
        if loss.ndim() != 0 {
            let reason = format!("the function must return a scalar, not shape {}", loss.spec().shape);
            return Err(Error::invalid("grad", reason));
        }
        let seed = {
            let _scope = loss.device().scope();
            loss.ones_like()?
        };
        Ok((outputs, pull_back(tape, argument, vec![seed])?))
    }
}

/// The result of `f`, and the product of `cotangents` with its Jacobian.
pub fn vjp<X: Tree, Y: Tree>(f: impl FnOnce(&X) -> Result<Y>, primals: &X, cotangents: &Y) -> Result<(Y, X)> {
    let (outputs, tape) = record(f, primals)?;
    let cotangents = matched("vjp", "cotangent", cotangents, &outputs)?;
    Ok((outputs, pull_back(tape, primals, cotangents)?))
}

/// The result of `f`, and the product of its Jacobian with `tangents`.
pub fn jvp<X: Tree, Y: Tree>(f: impl FnOnce(&X) -> Result<Y>, primals: &X, tangents: &X) -> Result<(Y, Y)> {
    let mut tangents: Vec<_> = matched("jvp", "tangent", tangents, primals)?.into_iter().map(Some).collect();
    let (outputs, tape) = record(f, primals)?;
    for record in &tape.records {
        let incoming: SmallVec<[_; 3]> = record.places.iter().map(|&at| tangents[at?].clone()).collect();
        tangents.extend(record.jvp(&incoming)?);
    }
    let products = or_zeros(&outputs, tape.results.iter().map(|&at| tangents[at?].clone()))?;
    Ok((outputs, products))
}

fn record<X: Tree, Y: Tree>(f: impl FnOnce(&X) -> Result<Y>, primals: &X) -> Result<(Y, Tape)> {
    let (outputs, mut tape) = Tape::record(f, primals, |trace, primal| {
        Array::apply_in(Some(trace), Identity::Argument, smallvec![primal])
    })?;
    tape.follow_integers(&primals.arrays());
    Ok((outputs, tape))
}

/// Takes the cotangents of the first outputs back to the arguments.
fn pull_back<X: Tree>(mut tape: Tape, primals: &X, seeds: Vec<Array>) -> Result<X> {
    let mut cotangents = vec![Cotangent::default(); tape.len];
    for (place, seed) in tape.results.iter().zip(seeds) {
        if let Some(place) = *place {
            cotangents[place].add(seed)?;
        }
    }
    while let Some(record) = tape.records.pop() {
        let incoming = cotangents.drain(cotangents.len() - record.outputs.len()..).map(Cotangent::total);
        let incoming = incoming.collect::<Result<SmallVec<[_; 1]>>>()?;
        if let ([Some(term)], &[Some(place)]) = (&incoming[..], &record.places[..])
            && cotangents[place].add_piece(&record.inputs[0], &record.call, term)
        {
            continue;
        }
        for (term, &place) in record.vjp(&incoming)?.into_iter().zip(&record.places) {
            if let (Some(term), Some(place)) = (term, place) {
                cotangents[place].add(term)?;
            }
        }
    }
    let totals = cotangents.into_iter().map(Cotangent::total).collect::<Result<Vec<_>>>()?;
    or_zeros(primals, totals.into_iter())
}

/// `derivatives` in the structure of `like`, with zeros written out.
fn or_zeros<T: Tree>(like: &T, derivatives: impl Iterator<Item = Option<Array>>) -> Result<T> {
    let arrays = like.arrays().into_iter().zip(derivatives);
    let arrays = arrays.map(|(array, derivative)| derivative.map_or_else(|| array.zeros_like(), Ok));
    Ok(like.with_arrays(arrays.collect::<Result<Vec<_>>>()?))
}

/// The arrays of `given`, which must have the shapes of `values`, in their dtypes.
fn matched<T: Tree>(op: &'static str, what: &str, given: &T, values: &T) -> Result<Vec<Array>> {
    let (given, values) = (given.arrays(), values.arrays());
    if given.len() != values.len() {
        return Err(Error::invalid(op, format!("got {} {what}s for {} arrays", given.len(), values.len())));
    }
    let pairs = given.iter().zip(&values).map(|(given, value)| {
        let (found, needed) = (&given.spec().shape, &value.spec().shape);
        if found != needed {
            return Err(Error::invalid(
                op,
                format!("a {what} of shape {found} does not match shape {needed}"),
            ));
        }
        given.astype(value.dtype())
    });
    pairs.collect()
}
