//! Averaging gradients, many in one exchange.

use super::Group;
use crate::{AUTO, Array, DType, Result, Shape, Tree, concatenate};

impl Group {
    /// The mean of every member's tree of gradients, in buckets of 32 MiB.
    ///
    /// ```
    /// # use wootz::*;
    /// let world = distributed::init()?;
    /// let loss = |w: &Array| (w * world.rank() as f64).sum(..);
    /// let slope = world.average_gradients(&grad(loss)(&ones(&[3], DType::F32)?)?)?;
    /// # Ok::<(), Error>(())
    /// ```
    pub fn average_gradients<T: Tree>(&self, gradients: &T) -> Result<T> {
        self.average_in_buckets(gradients, 32 << 20)
    }

    /// As [`average_gradients`](Self::average_gradients). Small arrays share an exchange until they hold `bytes`.
    pub fn average_in_buckets<T: Tree>(&self, gradients: &T, bytes: usize) -> Result<T> {
        Ok(gradients.with_arrays(self.average(gradients.arrays(), bytes)?))
    }

    fn average(&self, mut arrays: Vec<Array>, bytes: usize) -> Result<Vec<Array>> {
        if !self.is_launched() {
            return Ok(arrays);
        }
        for bucket in buckets(&arrays, bytes) {
            let dtype =
                Some(arrays[bucket[0]].dtype()).filter(|dtype| dtype.is_inexact()).unwrap_or(DType::F32);
            // A half type is rounded last, as a mean can fit where the sum does not.
            let widened = |place: usize| arrays[place].astype(dtype.widened());
            let mean = |total: Array| total.div(self.size() as f64)?.astype(dtype);
            if let [only] = bucket[..] {
                arrays[only] = mean(self.all_sum(&widened(only)?)?)?;
                continue;
            }
            let lines: Result<Vec<_>> =
                bucket.iter().map(|&place| widened(place)?.reshape(&[AUTO])).collect();
            let (totals, mut start) = (self.all_sum(&concatenate(&lines?, 0)?)?, 0);
            for place in bucket {
                let end = start + arrays[place].size();
                arrays[place] = mean(totals.narrow(0, start..end)?.reshape(arrays[place].shape())?)?;
                start = end;
            }
        }
        Ok(arrays)
    }
}

/// The places of the arrays in each bucket. A bucket has one dtype, and an array that would fill one travels alone.
fn buckets(arrays: &[Array], bytes: usize) -> Vec<Vec<usize>> {
    let full = bytes.min(Shape::MAX_LENGTH / 2); // a bucket is one axis
    let mut buckets: Vec<Vec<usize>> = Vec::new();
    // For each dtype, the bucket that is being filled and its bytes.
    let mut open = rustc_hash::FxHashMap::<DType, (usize, usize)>::default();
    for (place, array) in arrays.iter().enumerate() {
        match open.get_mut(&array.dtype()) {
            _ if array.nbytes() >= full => buckets.push(vec![place]),
            Some((bucket, held)) if *held < full => {
                *held += array.nbytes();
                buckets[*bucket].push(place);
            }
            _ => {
                open.insert(array.dtype(), (buckets.len(), array.nbytes()));
                buckets.push(vec![place]);
            }
        }
    }
    buckets
}

#[test]
fn small_arrays_of_one_dtype_share_a_bucket_until_it_is_full() -> Result<()> {
    use DType::{F16, F32};
    let arrays = [(4, F32), (4, F16), (100, F32), (4, F32), (4, F32), (4, F16)];
    let arrays =
        arrays.iter().map(|&(length, dtype)| crate::zeros(&[length], dtype)).collect::<Result<Vec<_>>>()?;
    assert_eq!(buckets(&arrays, 32), [&[0, 3][..], &[1, 5], &[2], &[4]]);
    assert_eq!(buckets(&arrays, 0).len(), arrays.len());
    Ok(())
}
