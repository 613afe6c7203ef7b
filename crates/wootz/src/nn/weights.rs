//! Filling a model from named arrays.

use crate::io::Arrays;
use crate::{Error, Result, Shape, Tree};

/// `model` with each parameter replaced by the weight of the same name, in that weight's own precision.
///
/// A weight that is missing, left over, of another shape or of another kind of number is an error.
///
/// ```
/// # use wootz::{io::Arrays, nn::*, *};
/// let weights = Arrays::from([("weight".to_string(), ones(&[3, 2], DType::BF16)?)]);
/// let layer = load_weights(&Linear::new(2, 3, false)?, weights.clone())?;
/// assert_eq!(layer.weight.dtype(), DType::BF16);
///
/// let error = load_weights(&Linear::new(2, 3, true)?, weights).unwrap_err();
/// assert_eq!(error.to_string(), "[load_weights] the weights lack \"bias\"");
/// # Ok::<(), Error>(())
/// ```
pub fn load_weights<T: Tree>(model: &T, mut weights: Arrays) -> Result<T> {
    let refuse = |reason| Error::invalid("load_weights", reason);
    let filled = model.try_map(|name, parameter| {
        let weight = weights.remove(name).ok_or_else(|| refuse(format!("the weights lack {name:?}")))?;
        if weight.shape() != parameter.shape() {
            let (found, needed) = (Shape::from(weight.shape()), Shape::from(parameter.shape()));
            return Err(refuse(format!("{name:?} has shape {found}, but the model needs {needed}")));
        }
        if weight.dtype().kind() != parameter.dtype().kind() {
            let (found, needed) = (weight.dtype(), parameter.dtype());
            return Err(refuse(format!("{name:?} is {found}, but the model needs numbers like {needed}")));
        }
        Ok(weight)
    })?;
    match (weights.keys().next(), weights.len()) {
        (None, _) => Ok(filled),
        (Some(name), 1) => Err(refuse(format!("the model has no place for {name:?}"))),
        (Some(name), count) => {
            Err(refuse(format!("the model has no place for {name:?} and {} more", count - 1)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::nn::Linear;
    use crate::{DType, zeros};

    #[test]
    fn a_weight_that_does_not_fit_is_named() -> Result<()> {
        let model = vec![Linear::new(2, 3, true)?, Linear::new(3, 1, false)?];
        for (name, shape, dtype, message) in [
            ("1.weight", [3, 1], DType::F32, "\"1.weight\" has shape (3, 1), but the model needs (1, 3)"),
            ("1.weight", [1, 3], DType::U8, "\"1.weight\" is uint8"),
            ("2.weight", [1, 1], DType::F32, "no place for \"2.weight\""),
        ] {
            let mut weights: Arrays = model.named_arrays().into_iter().collect();
            weights.insert(name.to_string(), zeros(&shape, dtype)?);
            let error = load_weights(&model, weights).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
        Ok(())
    }
}
