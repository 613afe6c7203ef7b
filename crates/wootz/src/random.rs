//! Random numbers, with MLX's keys: the same key gives the same values on every device.
//!
//! A key is a `uint32` array of shape `[2]`. Each function takes one, or with `None` draws the next from this
//! thread's state. The generator is an elementwise op, so a draw fuses with whatever uses it.
//!
//! ```
//! # use wootz::*;
//! let key = random::key(0)?;
//! let noise = random::uniform(0, 1, &[3], DType::F32, Some(&key))?;
//! assert_eq!(noise.to_vec::<f32>()?, [0.9653215, 0.31468171, 0.63303]);
//! # Ok::<(), Error>(())
//! ```

use std::cell::RefCell;
use std::f64::consts::SQRT_2;
use std::hash::{BuildHasher, RandomState};

use crate::linalg::square_root;
use crate::ops::limits::{MOST_COLUMNS, check_count};
use crate::ops::positions;
use crate::{
    Array, DType, Device, Error, Operand, Result, Run, Scalar, Shape, Side, broadcast_shapes, keep, select,
};

/// Up to this many samples of one distribution, comparing each with every class takes fewer kernels than a search.
const FEW_SAMPLES: usize = 32;

thread_local! {
    static STATE: RefCell<Option<Array>> = const { RefCell::new(None) };
}

/// The key of a seed.
pub fn key(seed: u64) -> Result<Array> {
    Array::from_slice(&[(seed >> 32) as u32, seed as u32], &[2])
}

/// Sets this thread's state to the key of `seed`.
pub fn seed(seed: u64) -> Result<()> {
    STATE.set(Some(key(seed)?));
    Ok(())
}

/// This thread's state. Until it is seeded, it comes from the system's entropy.
pub fn state() -> Result<Array> {
    if STATE.with_borrow(Option::is_none) {
        seed(RandomState::new().hash_one(0))?;
    }
    Ok(STATE.with_borrow(Clone::clone).expect("it is seeded"))
}

/// Sets this thread's state to a key. If that is an argument of a compiled function, each call draws afresh.
pub fn set_state(key: &Array) -> Result<()> {
    check_key(key)?;
    STATE.set(Some(key.clone()));
    Ok(())
}

fn check_key(key: &Array) -> Result<()> {
    if (key.shape(), key.dtype()) != (&[2], DType::U32) {
        let reason =
            format!("a key is uint32 of shape (2,), not {} of shape {}", key.dtype(), key.spec().shape);
        return Err(Error::invalid("random", reason));
    }
    Ok(())
}

/// `count` independent keys, as the rows of a matrix.
pub fn split(key: &Array, count: usize) -> Result<Array> {
    bits(&[count, 2], Some(key))
}

/// Splits the state in two, and keeps one half.
fn next_key() -> Result<Array> {
    let state = state()?;
    if state.is_traced() {
        let halves = split(&state, 2)?.unstack(0)?;
        STATE.set(Some(halves[0].clone()));
        return Ok(halves[1].clone());
    }
    // At once and on the CPU: draws that are never evaluated then leave no chain behind, and a forked child,
    // which has no GPU, can go on drawing.
    let _on_cpu = Device::Cpu.scope();
    let words = split(&state, 2)?.to_vec::<u32>()?;
    STATE.set(Some(Array::from_slice(&words[..2], &[2])?));
    Array::from_slice(&words[2..], &[2])
}

/// Random `uint32` words, at most 2³² of them.
pub fn bits(shape: &[usize], key: Option<&Array>) -> Result<Array> {
    let position = positions(shape)?;
    let (count, half) = (position.size() as i64, position.size().div_ceil(2) as i64);
    if count > 1 << 32 {
        return Err(Error::invalid("random", format!("one key gives at most 2^32 numbers, not {count}")));
    }
    let key = key.map_or_else(next_key, |key| Ok(key.clone()))?;
    check_key(&key)?;
    // The generator turns the counters i and i + half into the words at those two places.
    let is_second = position.greater_equal(half)?;
    let first = select(&is_second, &position - half, &position)?;
    let second = &first + half;
    let counters = (first | (select(second.less(count)?, second, 0)? << 32)).astype(DType::U64)?;
    let words = key.view(DType::U64)?.reshape(&[])?.threefry(counters)?;
    select(is_second, &words >> 32, words)?.astype(DType::U32)
}

/// Numbers spread evenly from `low` up to `high`, which broadcast to `shape`.
pub fn uniform(
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    shape: &[usize],
    dtype: DType,
    key: Option<&Array>,
) -> Result<Array> {
    let below_one = 1.0 - 0.5f64.powi(significant_bits("uniform", dtype)?);
    let (low, high) =
        (low.into().spread("uniform", shape, dtype)?, high.into().spread("uniform", shape, dtype)?);
    let unit = (bits(shape, key)?.astype(DType::F32)? * 0.5f64.powi(32)).minimum(below_one)?.astype(dtype)?;
    Ok((high - &low) * unit + low)
}

/// Numbers from the normal distribution with mean `loc` and standard deviation `scale`.
pub fn normal(
    loc: impl Into<Operand>,
    scale: impl Into<Operand>,
    shape: &[usize],
    dtype: DType,
    key: Option<&Array>,
) -> Result<Array> {
    if dtype != DType::C64 {
        check_float("normal", dtype)?;
    }
    let (loc, scale) =
        (loc.into().spread("normal", shape, dtype)?, scale.into().spread("normal", shape, dtype)?);
    if dtype == DType::C64 {
        // Each part has half of the variance.
        let parts = between_ones(&Shape::from(shape).followed_by(&[2]), key)?.erfinv()?.unstack(-1)?;
        return Ok(scale * crate::complex(&parts[0], &parts[1])? + loc);
    }
    Ok(SQRT_2 * scale * between_ones(shape, key)?.erfinv()?.astype(dtype)? + loc)
}

/// Vectors from the normal distribution with `mean` and a positive semi-definite `covariance`, which may be singular.
///
/// The result's first axes are those that `shape` and the batch axes of both broadcast to. It is `float32`, unless
/// `mean` is wider.
///
/// ```
/// # use wootz::*;
/// let (mean, covariance) = (zeros(&[2], DType::F32)?, ones(&[2, 2], DType::F32)?);
/// let twins = random::multivariate_normal(&mean, &covariance, &[], None)?.to_vec::<f32>()?;
/// assert_eq!(twins[0], twins[1]);
/// # Ok::<(), Error>(())
/// ```
pub fn multivariate_normal(
    mean: &Array,
    covariance: &Array,
    shape: &[usize],
    key: Option<&Array>,
) -> Result<Array> {
    let (shape, length) = match (mean.shape(), covariance.shape()) {
        ([means @ .., length], [matrices @ .., rows, columns]) if rows == length && columns == length => {
            (broadcast_shapes([shape, means, matrices])?.followed_by(&[*length]), *length)
        }
        (mean, covariance) => {
            let [mean, covariance] = [mean, covariance].map(Shape::from);
            let reason = format!("needs shapes (.., n) and (.., n, n), not {mean} and {covariance}");
            return Err(Error::invalid("multivariate_normal", reason));
        }
    };
    check_count("multivariate_normal", "variables", length, MOST_COLUMNS)?;
    let noise = normal(0, 1, &shape, DType::F32, key)?;
    if length == 0 {
        return noise.add(mean);
    }
    // Any factor of the covariance gives the distribution, but only the symmetric one gives MLX's draws.
    let root = square_root(&covariance.astype(DType::F32)?)?;
    noise.expand_dims(-2)?.matmul(&root)?.squeeze(-2)?.add(mean)
}

/// Numbers from the standard normal distribution, but only between `lower` and `upper`.
pub fn truncated_normal(
    lower: impl Into<Operand>,
    upper: impl Into<Operand>,
    shape: &[usize],
    dtype: DType,
    key: Option<&Array>,
) -> Result<Array> {
    significant_bits("truncated_normal", dtype)?;
    let (lower, upper) = (lower.into().to_array(DType::F32)?, upper.into().to_array(DType::F32)?);
    let mass = uniform((&lower / SQRT_2).erf()?, (&upper / SQRT_2).erf()?, shape, DType::F32, key)?;
    (SQRT_2 * mass.erfinv()?).minimum(upper)?.maximum(lower)?.astype(dtype)
}

/// Numbers from the Laplace distribution.
pub fn laplace(loc: f64, scale: f64, shape: &[usize], dtype: DType, key: Option<&Array>) -> Result<Array> {
    check_float("laplace", dtype)?;
    let u = between_ones(shape, key)?;
    Ok((u.sign()? * (-u.abs()?).log1p()?).astype(dtype)? * scale + loc)
}

/// Numbers from the standard Gumbel distribution.
pub fn gumbel(shape: &[usize], dtype: DType, key: Option<&Array>) -> Result<Array> {
    Ok(-(-uniform(0, 1, shape, dtype, key)?.log()?).log()?)
}

/// Truth values, each true with probability `p`.
pub fn bernoulli(p: impl Into<Operand>, shape: &[usize], key: Option<&Array>) -> Result<Array> {
    // Words round up to 2³² in float32, so the scale is the next number, and `p = 1` is always true.
    let threshold = p.into().spread("bernoulli", shape, DType::F32)? * (2f64.powi(32) + 512.0);
    bits(shape, key)?.astype(DType::F32)?.less(threshold)
}

/// The numbers below `count` in a random order, as `uint32`.
pub fn permutation(count: usize, key: Option<&Array>) -> Result<Array> {
    bits(&[count], key)?.argsort(0)
}

/// Integers from `low` up to, and without, `high`.
///
/// Within ±2²⁴ they are MLX's. Beyond that, where MLX skips most integers, each takes 64 random bits.
pub fn randint(
    low: impl Into<Operand>,
    high: impl Into<Operand>,
    shape: &[usize],
    dtype: DType,
    key: Option<&Array>,
) -> Result<Array> {
    const EXACT: i32 = 1 << f32::MANTISSA_DIGITS;
    if dtype.is_inexact() {
        return Err(Error::DType { op: "randint", found: dtype, needed: "an integer dtype" });
    }
    let (low, high, key) = (low.into(), high.into(), key.map_or_else(next_key, |key| Ok(key.clone()))?);
    let is_small =
        |bound: &Operand| matches!(bound, Operand::Scalar(value) if value.real().abs() <= EXACT.into());
    let (start, stop) = (low.to_array(DType::F32)?, high.to_array(DType::F32)?);
    let coarse = uniform(&start, &stop, shape, DType::F32, Some(&key))?
        .floor()?
        .minimum(&stop - 1)?
        .maximum(&start)?;
    if is_small(&low) && is_small(&high) {
        return coarse.astype(DType::I64)?.astype(dtype);
    }
    // Wrapping arithmetic serves signed and unsigned bounds alike.
    let wrapped = |bound: Operand| match bound {
        Operand::Scalar(value @ Scalar::Float(_)) => Operand::Scalar(value.cast(DType::I64).cast(DType::U64)),
        Operand::Scalar(value) => Operand::Scalar(value.cast(DType::U64)),
        array => array,
    };
    let (low, high) = (wrapped(low).to_array(DType::U64)?, wrapped(high).to_array(DType::U64)?);
    let words = bits(&Shape::from(shape).followed_by(&[2]), Some(&key))?.view(DType::U64)?.reshape(shape)?;
    let fine = select(stop.less(&start)? | high.equal(&low)?, &low, words % (high - &low) + &low)?;
    let both_small = start.abs()?.maximum(stop.abs()?)?.less_equal(EXACT)?;
    select(both_small, coarse.astype(DType::I64)?.astype(DType::U64)?, fine)?.astype(dtype)
}

/// Indices along `axis`, as `uint32`, each drawn with probability `softmax(logits)`.
///
/// The other axes of `logits` broadcast to `shape`, which by default is theirs.
pub fn categorical(
    logits: &Array,
    axis: isize,
    shape: Option<&[usize]>,
    key: Option<&Array>,
) -> Result<Array> {
    let axis = logits.axis("categorical", axis)?;
    let (logits, classes) = (logits.astype(DType::F32)?, logits.shape()[axis]);
    let rows = logits.moveaxis(axis as isize, -1)?;
    let own = &rows.shape()[..rows.ndim() - 1];
    let shape = shape.unwrap_or(own);
    rows.broadcast_for("categorical", &Shape::from(shape).followed_by(&[classes]))?;
    if logits.size() == classes && classes > 0 && !shape.is_empty() {
        return from_one_distribution(&logits.reshape(&[classes])?, shape, key);
    }
    let (before, after) = shape.split_at(shape.len() - own.len() + axis);
    let noise = gumbel(&Shape::from(before).followed_by(&[classes]).followed_by(after), DType::F32, key)?;
    noise.add(logits)?.argmax(before.len() as isize)
}

/// Inverts the cumulative distribution, which takes one random number a sample rather than one a class.
fn from_one_distribution(logits: &Array, shape: &[usize], key: Option<&Array>) -> Result<Array> {
    let largest = logits.max(keep(0))?;
    let weights = select(logits.equal(&largest)?, 1, (logits - largest).exp()?)?;
    let target = uniform(0, weights.sum(0)?, shape, DType::F32, key)?;
    // The last class that starts by the target wins, but none of no weight, whatever the rounding in the sums.
    let starts = select(weights.greater(0)?, weights.cumsum(Run::along(0).exclusive())?, f64::INFINITY)?;
    if target.size() > FEW_SAMPLES {
        let sorted = starts.cummin(Run::along(0).reversed())?;
        return sorted.searchsorted(&target.nan_to_num(0.0, None, None)?, Side::Right)?.maximum(1)?.sub(1);
    }
    let reached = starts.less_equal(target.expand_dims(-1)?)?;
    select(reached, positions(logits.shape())?.astype(DType::U32)?, 0)?.max(-1)
}

/// `float32` numbers strictly between -1 and 1.
fn between_ones(shape: &[usize], key: Option<&Array>) -> Result<Array> {
    uniform((-1f32).next_up(), 1, shape, DType::F32, key)
}

fn check_float(op: &'static str, found: DType) -> Result<()> {
    if found.is_float() {
        Ok(())
    } else {
        Err(Error::DType { op, found, needed: "a real floating-point dtype" })
    }
}

fn significant_bits(op: &'static str, dtype: DType) -> Result<i32> {
    match dtype {
        DType::BF16 => Ok(8),
        DType::F16 => Ok(11),
        DType::F32 => Ok(24),
        found => Err(Error::DType { op, found, needed: "float16, bfloat16 or float32" }),
    }
}
