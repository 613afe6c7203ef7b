//! Arguments that are usually ordinary, and now and then extreme.

use std::fmt::{Debug, Write};

use fastrand::Rng;

use crate::*;

const LONGEST: usize = Shape::MAX_LENGTH;
const FLOATS: [DType; 5] = [DType::F32, DType::F32, DType::BF16, DType::F16, DType::F64];
/// An array of more elements than this is a broadcast or a constant.
const MOST_STORED: usize = 1 << 12;

pub(super) struct Draw {
    rng: Rng,
    /// The chance of each value to be extreme.
    risk: f32,
    /// The arrays so far.
    pub(super) arrays: Vec<Array>,
    /// What takes their places, last first.
    replacements: Vec<Array>,
    pub(super) log: String,
}

impl Draw {
    pub(super) fn new(seed: u64) -> Draw {
        let mut rng = Rng::with_seed(seed);
        let risk = rng.choice([0.04, 0.1, 0.1, 0.3]).unwrap();
        Draw { rng, risk, arrays: Vec::new(), replacements: Vec::new(), log: String::new() }
    }

    /// The same arguments again, but with these arrays.
    pub(super) fn replaying(seed: u64, arrays: Vec<Array>) -> Draw {
        Draw { replacements: arrays.into_iter().rev().collect(), ..Draw::new(seed) }
    }

    fn noted<T: Debug>(&mut self, value: T) -> T {
        write!(self.log, "{value:?} ").unwrap();
        value
    }

    fn dares(&mut self) -> bool {
        self.rng.f32() < self.risk
    }

    pub(super) fn one_of<T: Copy + Debug>(&mut self, values: &[T]) -> T {
        let value = values[self.rng.usize(..values.len())];
        self.noted(value)
    }

    pub(super) fn flag(&mut self) -> bool {
        self.one_of(&[false, true])
    }

    pub(super) fn maybe<T>(&mut self, draw: impl FnOnce(&mut Draw) -> T) -> Option<T> {
        self.flag().then(|| draw(self))
    }

    /// The length of an axis: one of the `usual` ones, or any within the limit.
    pub(super) fn length_of(&mut self, usual: &[usize]) -> usize {
        let power = 1 << self.rng.u32(21..31);
        let extreme = [0, 0, power, power, power + 1, LONGEST - 127, LONGEST - 1, LONGEST];
        if self.dares() {
            extreme[self.rng.usize(..extreme.len())]
        } else {
            usual[self.rng.usize(..usual.len())]
        }
    }

    pub(super) fn length(&mut self) -> usize {
        self.length_of(&[1, 1, 2, 2, 3, 4, 8, 17])
    }

    pub(super) fn lengths<const N: usize>(&mut self) -> [usize; N] {
        [(); N].map(|()| self.length())
    }

    pub(super) fn shape(&mut self) -> Shape {
        let ones = if self.dares() { self.rng.usize(27..32) } else { 0 };
        let own: Shape =
            (0..self.rng.choice([0, 1, 2, 2, 2, 3, 3]).unwrap()).map(|_| self.length()).collect();
        Shape::from(&vec![1; ones][..]).followed_by(&own)
    }

    /// Axes that go before matrices.
    pub(super) fn batch(&mut self) -> Shape {
        (0..self.rng.usize(..3)).map(|_| self.length_of(&[1, 2, 3])).collect()
    }

    /// A shape that usually broadcasts to `shape`.
    pub(super) fn beside(&mut self, shape: &[usize]) -> Shape {
        let first = self.rng.usize(..=shape.len());
        shape[first..]
            .iter()
            .map(|&length| if self.rng.u8(..4) == 0 { self.length_of(&[1]) } else { length })
            .collect()
    }

    pub(super) fn count_of(&mut self, usual: &[usize]) -> usize {
        let beyond = [LONGEST + 1, 1 << 32, 1 << 62, isize::MAX as usize, usize::MAX - 1, usize::MAX];
        let count = if self.dares() { self.one_of(&beyond) } else { self.length_of(usual) };
        self.noted(count)
    }

    pub(super) fn count(&mut self) -> usize {
        self.count_of(&[1, 1, 2, 2, 3])
    }

    pub(super) fn counts(&mut self, count: usize) -> Vec<usize> {
        (0..count).map(|_| self.count()).collect()
    }

    pub(super) fn integer_of(&mut self, usual: &[isize]) -> isize {
        let long = LONGEST as isize;
        let extreme = [-1, 0, 1 << 16, 1 << 29, 1 << 30, long, -long, long + 1, isize::MIN, isize::MAX];
        if self.dares() { self.one_of(&extreme) } else { self.one_of(usual) }
    }

    pub(super) fn integer(&mut self) -> isize {
        self.integer_of(&[-2, -1, 0, 1, 2])
    }

    pub(super) fn axis(&mut self) -> isize {
        self.integer_of(&[-1, -1, 0, 0, 1])
    }

    pub(super) fn axes(&mut self) -> Axes {
        let axes = match self.rng.u8(..4) {
            0 => Axes::from(..),
            1 => [self.integer_of(&[0]), self.integer_of(&[-1])].into(),
            _ => self.axis().into(),
        };
        if self.flag() { keep(axes) } else { axes }
    }

    pub(super) fn run(&mut self) -> Run {
        let run = Run::along(self.axis());
        self.one_of(&[run, run.reversed(), run.exclusive()])
    }

    pub(super) fn span(&mut self) -> Span {
        let (start, stop) = (self.maybe(Draw::integer), self.maybe(Draw::integer));
        Span { start, stop, step: 1 }.step_by(self.integer_of(&[1, 1, 2, -1]))
    }

    pub(super) fn real(&mut self) -> f64 {
        let extreme = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, f64::MAX, -1e30, 1e-320, -0.0, -1.0];
        if self.dares() { self.one_of(&extreme) } else { self.one_of(&[0.125, 0.5]) }
    }

    pub(super) fn number(&mut self) -> Scalar {
        match self.rng.u8(..8) {
            0..3 => self.real().into(),
            3 if self.dares() => {
                self.one_of(&[Scalar::Int(i128::MIN), Scalar::Int(i128::MAX), u64::MAX.into()])
            }
            4 if self.dares() => self.one_of(&[true.into(), Scalar::Complex(1.0, f64::NAN)]),
            _ => (self.integer_of(&[1, 2, 3]) as i64).into(),
        }
    }

    pub(super) fn dtype_of(&mut self, usual: &[DType]) -> DType {
        let pool = if self.dares() { &DType::ALL[..] } else { usual };
        pool[self.rng.usize(..pool.len())]
    }

    pub(super) fn float(&mut self) -> DType {
        self.dtype_of(&FLOATS)
    }

    pub(super) fn dtype(&mut self) -> DType {
        if self.rng.bool() { self.float() } else { self.dtype_of(&DType::ALL) }
    }

    /// Zeros and ones, which are indices into most axes, or now and then any one number.
    pub(super) fn array(&mut self, shape: &[usize], dtype: DType) -> Result<Array> {
        self.noted(format_args!("{dtype}{}", Shape::from(shape)));
        let mut stored = Shape::default();
        for &length in shape.iter().rev() {
            stored.push(if length <= MOST_STORED / stored.size().max(1) { length } else { 1 });
        }
        let array = match self.rng.u8(..4) {
            _ if self.dares() => full(shape, self.number(), dtype)?,
            0 => zeros(shape, dtype)?,
            layout => {
                let values = arange(0, stored.size() as u64, 1, DType::I32)?.remainder(2)?.astype(dtype)?;
                let reversed: Shape = stored.iter().rev().copied().collect();
                let values =
                    if layout == 1 { values.reshape(&stored)?.t() } else { values.reshape(&reversed) };
                values?.broadcast_to(shape)?
            }
        };
        let array = self.replacements.pop().unwrap_or(array);
        self.arrays.push(array.clone());
        Ok(array)
    }

    pub(super) fn floats(&mut self, shape: &[usize]) -> Result<Array> {
        let dtype = self.dtype_of(&[DType::F32, DType::BF16]);
        self.array(shape, dtype)
    }

    pub(super) fn indices(&mut self, shape: &[usize]) -> Result<Array> {
        let dtype = self.dtype_of(&[DType::I32, DType::U32, DType::I64, DType::U8]);
        self.array(shape, dtype)
    }

    pub(super) fn any(&mut self) -> Result<Array> {
        let (shape, dtype) = (self.shape(), self.dtype());
        self.array(&shape, dtype)
    }

    /// For an op that reads every element at once.
    pub(super) fn small(&mut self) -> Result<Array> {
        let (shape, dtype) = (self.shape().iter().map(|length| length % 8).collect::<Shape>(), self.dtype());
        self.array(&shape, dtype)
    }

    pub(super) fn like(&mut self, shape: &[usize]) -> Result<Array> {
        let (shape, dtype) = (self.beside(shape), self.dtype());
        self.array(&shape, dtype)
    }

    pub(super) fn operand(&mut self, shape: &[usize]) -> Result<Operand> {
        Ok(if self.rng.u8(..3) == 0 { Operand::Scalar(self.number()) } else { self.like(shape)?.into() })
    }

    pub(super) fn pair(&mut self) -> Result<(Array, Array)> {
        let first = self.any()?;
        self.like(first.shape()).map(|second| (first, second))
    }

    /// Matrices of `[m, k, n]` that can be multiplied.
    pub(super) fn factors(&mut self, [m, k, n]: [usize; 3]) -> Result<(Array, Array)> {
        let (batch, dtype) = (self.batch(), self.float());
        let (left, right) = (batch.followed_by(&[m, k]), self.beside(&batch).followed_by(&[k, n]));
        let transposed = self.flag();
        let right = if transposed { with_last_two_swapped(right) } else { right };
        let (a, b) = (self.array(&left, dtype)?, self.array(&right, dtype)?);
        Ok((a, if transposed { b.mt()? } else { b }))
    }

    pub(super) fn routes(&mut self) -> Result<MatrixIndices> {
        let shape = Shape::from([self.length_of(&[1, 3, 20])]).followed_by(&self.batch());
        let side = |d: &mut Draw| {
            let shape = d.beside(&shape);
            d.indices(&shape)
        };
        let (lhs, rhs) = (self.maybe(side).transpose()?, self.maybe(side).transpose()?);
        Ok(MatrixIndices { lhs, rhs, sorted: self.flag() })
    }

    pub(super) fn subscript(&mut self) -> Result<Subscript> {
        let shape = self.batch();
        let entry = |d: &mut Draw| {
            Ok(match d.rng.u8(..8) {
                0 => Index::At(d.integer_of(&[0, -1])),
                1 | 2 => Index::Span(d.span()),
                3 => Index::NewAxis,
                4 => Index::Ellipsis,
                _ => {
                    let (shape, dtype) = (d.beside(&shape), d.one_of(&[DType::I32, DType::U64, DType::I8]));
                    Index::Array(d.array(&shape, dtype)?)
                }
            })
        };
        (0..self.rng.u8(1..3)).map(|_| entry(self)).collect::<Result<_>>().map(Subscript)
    }

    pub(super) fn key(&mut self) -> Result<Array> {
        if self.dares() { self.any() } else { self.array(&[2], DType::U32) }
    }

    /// A stride, a dilation or a padding.
    pub(super) fn setting(&mut self, rank: usize, usual: &[isize]) -> PerAxis {
        (0..rank).map(|_| self.integer_of(usual)).collect::<Vec<_>>()[..].into()
    }

    /// The input and the weight of a convolution, and its groups.
    pub(super) fn convolved(&mut self, rank: usize) -> Result<(Array, Array, usize)> {
        let [groups, channels, filters] =
            [[1, 1, 4], [1, 3, 16], [1, 2, 16]].map(|usual| self.length_of(&usual));
        let mut shape = |first: usize, usual: &[usize], last: usize| {
            let spatial: Shape = (0..rank).map(|_| self.length_of(usual)).collect();
            Shape::from([first]).followed_by(&spatial).followed_by(&[last])
        };
        let (mut input, weight) =
            (shape(1, &[4, 6], groups * channels), shape(groups * filters, &[1, 2, 3], channels));
        input[0] = self.length();
        let dtype = self.float();
        Ok((self.array(&input, dtype)?, self.array(&weight, dtype)?, groups))
    }

    pub(super) fn conv(&mut self, rank: usize) -> Conv {
        let [stride, dilation, spread] = [[1, 1, 2, 3]; 3].map(|usual| self.setting(rank, &usual));
        let settings = Conv::default().stride(stride).dilation(dilation).flip(self.flag());
        let settings = settings.padding(self.setting(rank, &[0, 1, 2]));
        if self.flag() {
            settings.input_dilation(spread).padding_after(self.setting(rank, &[0, 3]))
        } else {
            settings
        }
    }

    pub(super) fn transposed_conv(&mut self, rank: usize) -> ConvTranspose {
        let [stride, dilation, padding, extra] =
            [[1, 2], [1, 1], [0, 1], [0, 1]].map(|usual| self.setting(rank, &usual));
        ConvTranspose::default().stride(stride).dilation(dilation).padding(padding).output_padding(extra)
    }

    pub(super) fn pooled(&mut self) -> Result<(Array, Pool)> {
        let shape = [self.length(), self.length_of(&[4, 7]), self.length_of(&[4, 7]), self.length()];
        let [window, stride, padding] =
            [[1, 2, 3], [1, 1, 2], [0, 0, 1]].map(|usual| self.setting(2, &usual));
        Ok((self.floats(&shape)?, Pool::new(window).stride(stride).padding(padding)))
    }

    pub(super) fn format(&mut self) -> Result<Quantization> {
        let mode = self.one_of(&["affine", "affine", "mxfp4", "mxfp8", "nvfp4"]);
        let format = quantization(mode, None, (mode == "affine").then(|| self.one_of(&[2, 3, 4, 8])))?;
        let (group_size, bits) = (format.group_size, format.bits);
        Ok(if self.dares() {
            Quantization { group_size: self.count_of(&[group_size]), bits: self.count_of(&[bits]), ..format }
        } else {
            format
        })
    }

    /// Packed matrices, and something to multiply by them.
    pub(super) fn packed(&mut self, transposed: bool) -> Result<(Array, Quantized)> {
        let (format, [m, rows], groups) = (self.format()?, self.lengths(), self.length_of(&[1, 2, 8]));
        let columns = groups.min(LONGEST / 64).saturating_mul(format.group_size);
        let (dtype, batch) = (self.float(), self.batch().followed_by(&[rows]));
        let codes =
            self.array(&batch.followed_by(&[columns.saturating_mul(format.bits) / 32]), DType::U32)?;
        let shape = batch.followed_by(&[groups.min(LONGEST / 64)]);
        let is_affine = format.mode == QuantizationMode::Affine;
        let scales = self.array(&shape, if is_affine { dtype } else { DType::U8 })?;
        let biases = is_affine.then(|| self.array(&shape, dtype)).transpose()?;
        let has_global = format.mode == QuantizationMode::Nvfp4 && self.flag();
        let global_scale = has_global.then(|| self.array(&[], DType::F32)).transpose()?;
        let left =
            self.beside(&batch[..batch.len() - 1]).followed_by(&[m, if transposed { columns } else { rows }]);
        Ok((self.array(&left, dtype)?, Quantized { format, codes, scales, biases, global_scale }))
    }

    pub(super) fn attention(&mut self, scores: &[usize]) -> Result<AttentionOptions> {
        let mask = |d: &mut Draw| {
            let (shape, dtype) = (d.beside(scores), d.dtype_of(&[DType::Bool]));
            d.array(&shape, dtype)
        };
        Ok(AttentionOptions {
            scale: self.maybe(Draw::real),
            causal: self.flag(),
            window: self.maybe(Draw::count),
            mask: self.maybe(mask).transpose()?,
            sinks: self.maybe(|d| d.array(&scores[1..2], DType::BF16)).transpose()?,
            must_fuse: self.dares(),
        })
    }
}

fn with_last_two_swapped(mut shape: Shape) -> Shape {
    let rank = shape.len();
    shape.swap(rank - 2, rank - 1);
    shape
}
