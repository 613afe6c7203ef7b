//! Vectorising a function over an axis.

use super::tape::Tape;
use crate::graph::{Inputs, Spec};
use crate::ops::Given;
use crate::{Array, Error, Result, Tree};

/// The function that applies `f` to every entry along the first axis of its arguments, all at once.
///
/// Results are stacked along a new first axis. Whatever `f` captures is shared by all entries; for another
/// axis, use [`moveaxis`](Array::moveaxis), which is free. `f` cannot evaluate what depends on its arguments.
///
/// ```
/// # use wootz::*;
/// let rows = Array::from_slice(&[3.0f32, 4.0, 5.0, 12.0], &[2, 2])?;
/// let length = |row: &Array| row.matmul(row)?.sqrt();
/// assert_eq!(vmap(length)(&rows)?.to_vec::<f32>()?, [5.0, 13.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn vmap<X: Tree, Y: Tree>(f: impl Fn(&X) -> Result<Y>) -> impl Fn(&X) -> Result<Y> {
    move |arguments| {
        let mut batched = arguments.arrays();
        let size = common_size(&batched)?;
        let (outputs, tape) = Tape::record(&f, arguments, |trace, argument| {
            let entry = Spec::new(&argument.shape()[1..], argument.dtype());
            Array::apply_in(Some(trace), Given(entry), Inputs::new())
        })?;
        for record in &tape.records {
            let _scope = record.call.device().scope();
            let inputs = record.inputs.iter().zip(&record.places).map(|(input, place)| match place {
                Some(place) => Ok(batched[*place].clone()),
                None => input.expand_dims(0),
            });
            let inputs = inputs.collect::<Result<Inputs>>()?;
            batched.extend(record.vmap(&inputs, size)?);
        }
        let results = outputs.arrays().into_iter().zip(&tape.results).map(|(output, place)| match place {
            Some(place) => Ok(batched[*place].clone()),
            None => output.expand_dims(0)?.repeat_first_axis(size),
        });
        Ok(outputs.with_arrays(results.collect::<Result<Vec<_>>>()?))
    }
}

fn common_size(arguments: &[Array]) -> Result<usize> {
    let sizes = arguments.iter().map(|argument| argument.axis("vmap", 0).map(|_| argument.shape()[0]));
    match &sizes.collect::<Result<Vec<_>>>()?[..] {
        [] => Err(Error::invalid("vmap", "needs at least one array to map over")),
        [size, rest @ ..] if rest.iter().all(|other| other == size) => Ok(*size),
        sizes => Err(Error::invalid("vmap", format!("the mapped axes have different lengths: {sizes:?}"))),
    }
}
