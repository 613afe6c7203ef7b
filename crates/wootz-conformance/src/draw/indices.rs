//! Index arrays, and the tables that they index.

use std::ops::RangeInclusive;

use wootz_kernel::{Bounds, DType, Indices, Kind, Layout, Scalar, Shape};

use super::{Draw, Placement};

/// The dtypes that indices may have.
pub const INDEX_DTYPES: [DType; 8] = {
    use DType::*;
    [I32, U64, I8, U32, I64, U8, I16, U16]
};

/// How indices fall on their axis.
#[derive(Clone, Copy, PartialEq)]
pub enum Spread {
    /// Anywhere, and now and then on an end.
    Uniform,
    /// The nth most common place is about n times rarer than the first.
    Zipf,
    /// Half of them on one place.
    HalfOnOne,
    /// All on one place.
    AllOnOne,
    /// In ascending runs of very different lengths.
    Sorted,
}

impl Spread {
    pub const ALL: [Spread; 5] = [Self::Uniform, Self::Zipf, Self::HalfOnOne, Self::AllOnOne, Self::Sorted];

    /// `count` places from 0 to `last`.
    pub fn places(self, draw: &mut Draw, count: usize, last: usize) -> Vec<usize> {
        let favourite = draw.rng.usize(..=last);
        let place = |_| match self {
            Self::Zipf | Self::Sorted => {
                (favourite + ((last + 2) as f64).powf(draw.rng.f64()) as usize - 1) % (last + 1)
            }
            Self::AllOnOne => favourite,
            Self::HalfOnOne if draw.rng.bool() => favourite,
            _ if draw.one_in(count / 3 + 3) => draw.pick(&[0, last]),
            _ => draw.rng.usize(..=last),
        };
        let mut places: Vec<_> = (0..count).map(place).collect();
        if self == Self::Sorted {
            places.sort_unstable();
        }
        places
    }
}

/// How an index is out of range.
#[derive(Clone, Copy, PartialEq)]
pub enum Flaw {
    /// One past the last place.
    Above,
    /// One before the first. Without a sign it is 2³², or as near as the dtype comes.
    Below,
    /// -1, where indices do not wrap. Without a sign it is the greatest value, which has the same bits.
    MinusOne,
    /// In range but for its top bit, which a narrowing cast or a scaling loses.
    TopBit,
}

impl Flaw {
    pub const ALL: [Flaw; 4] = [Self::Above, Self::Below, Self::MinusOne, Self::TopBit];

    /// Such an index, or the nearest that `dtype` holds.
    fn index(self, dtype: DType, bounds: Bounds) -> i128 {
        let (least, greatest) = range_of(dtype).into_inner();
        let index = match self {
            Self::Above => bounds.last() as i128 + 1,
            Self::Below if least == 0 => 1 << 32,
            Self::Below => -1 - bounds.length as i128,
            Self::MinusOne if least == 0 => greatest,
            Self::MinusOne => -1,
            Self::TopBit if least == 0 => greatest / 2 + 1,
            Self::TopBit => least,
        };
        index.clamp(least, greatest)
    }
}

/// The values of an integer dtype.
pub fn range_of(dtype: DType) -> RangeInclusive<i128> {
    let bits = 8 * dtype.size();
    let least = if dtype.kind() == Kind::Signed { -1_i128 << (bits - 1) } else { 0 };
    least..=least + (1 << bits) - 1
}

/// Indices that name `places`, some from the end. With a flaw, one has it, and a few later ones have any.
pub fn spell(
    draw: &mut Draw,
    places: &[usize],
    dtype: DType,
    bounds: Bounds,
    flaw: Option<Flaw>,
) -> Vec<Scalar> {
    let range = range_of(dtype);
    let index = |&place: &usize| {
        let from_end = place as i128 - bounds.length as i128;
        if bounds.wraps && range.contains(&from_end) && draw.one_in(3) { from_end } else { place as i128 }
    };
    let mut indices: Vec<_> = places.iter().map(index).collect();
    if let Some(flaw) = flaw {
        let anywhere = draw.rng.usize(..places.len());
        let first = draw.pick(&[0, places.len() - 1, anywhere, anywhere, anywhere, anywhere]);
        for _ in 0..draw.pick(&[0, 3, 40]) {
            indices[draw.rng.usize(first..places.len())] = draw.pick(&Flaw::ALL).index(dtype, bounds);
        }
        indices[first] = flaw.index(dtype, bounds);
    }
    indices.into_iter().map(Scalar::Int).collect()
}

/// An index array to draw.
#[derive(Clone, Copy)]
pub struct IndexRecipe {
    pub dtype: DType,
    pub spread: Spread,
    pub flaw: Option<Flaw>,
    /// Whether it is dense. If not, it is placed anyhow and now and then broadcast.
    pub is_plain: bool,
}

impl IndexRecipe {
    /// Dense `int32` indices that are in range.
    pub fn plain(spread: Spread) -> IndexRecipe {
        IndexRecipe { dtype: DType::I32, spread, flaw: None, is_plain: true }
    }

    pub fn any(draw: &mut Draw, may_be_flawed: bool) -> IndexRecipe {
        let spread = if draw.rng.bool() { Spread::Uniform } else { draw.pick(&Spread::ALL) };
        let flaw = may_be_flawed.then(|| draw.pick(&Flaw::ALL));
        IndexRecipe { dtype: draw.pick(&INDEX_DTYPES), spread, flaw, is_plain: false }
    }

    pub fn draw(self, draw: &mut Draw, shape: &[usize], bounds: Bounds, step: isize) -> Indices {
        let can_be_negative = self.dtype.kind() == Kind::Signed;
        let wraps = bounds.wraps && !(can_be_negative && self.flaw == Some(Flaw::MinusOne));
        let (bounds, mut stored) = (Bounds { wraps, ..bounds }, Shape::from(shape));
        if !self.is_plain && !shape.is_empty() && draw.one_in(4) {
            stored[draw.rng.usize(..shape.len())] = 1;
        }
        let last = (bounds.last() as i128).min(*range_of(self.dtype).end());
        let places = self.spread.places(draw, stored.size(), last as usize);
        let values = spell(draw, &places, self.dtype, bounds, self.flaw);
        let placement = if self.is_plain { Placement::DENSE } else { draw.placement() };
        let view = draw.arena.place(self.dtype, &stored, placement, &values);
        let values = if stored[..] == *shape { view } else { view.with_layout(view.layout.broadcast(shape)) };
        Indices { values, bounds, step }
    }
}

/// A table, and the part of it that is visited if every index is 0.
pub struct Site {
    pub table: Shape,
    /// The positions, then a row.
    pub shape: Shape,
    /// How many axes the positions have.
    pub rank: usize,
    /// For each axis of `shape`, the axis of the table that it runs along, if any.
    along: Vec<Option<usize>>,
    /// Of each index array. They name axes of the table.
    bounds: Vec<Bounds>,
}

impl Site {
    /// `count` picks among `length` rows.
    pub fn rows(length: usize, count: usize, row: &[usize]) -> Site {
        let along = [None].into_iter().chain((1..=row.len()).map(Some)).collect();
        let [table, shape] = [length, count].map(|rows| Shape::from([rows]).followed_by(row));
        Site { table, shape, rank: 1, along, bounds: vec![Bounds::of(0, length)] }
    }

    /// `count` picks within each of `outer` lines of `length` elements.
    pub fn along_lines(outer: usize, length: usize, count: usize) -> Site {
        let (table, shape) = ([outer, length].into(), [outer, count].into());
        Site { table, shape, rank: 2, along: vec![Some(0), None], bounds: vec![Bounds::of(1, length)] }
    }

    /// About `size` rows in the table and as many positions. Any axis may be a window into an indexed one.
    pub fn any(draw: &mut Draw, arrays: usize, row: &[usize], size: usize) -> Site {
        let rank = draw.pick(&[0, 1, 1, 1, 2, 2, 2, 3]);
        let shape = draw.shape(rank, size).followed_by(row);
        let mut along: Vec<_> = vec![None; shape.len()];
        let (mut windows, mut own) = (vec![1; arrays], Vec::new());
        for (axis, &length) in shape.iter().enumerate() {
            let array = draw.rng.usize(..arrays);
            if windows[array] == 1 && length <= 40 && draw.one_in(3) {
                (windows[array], along[axis]) = (length, Some(array));
            } else if axis >= rank || draw.one_in(3) {
                along[axis] = Some(arrays + own.len());
                own.push(length);
            }
        }
        let room =
            (size * row.iter().product::<usize>() / own.iter().chain(&windows).product::<usize>()).max(16);
        let choices = draw.shape(arrays, room >> (arrays - 1));
        let bounds = |axis: usize| {
            // An axis with one place to choose shows little, so it is rare.
            let (window, choices) = (windows[axis], choices[axis].max(if draw.one_in(8) { 1 } else { 2 }));
            Bounds { axis, length: choices + window - 1, window, wraps: !draw.one_in(4) }
        };
        let mut bounds: Vec<_> = (0..arrays).map(bounds).collect();
        let table = bounds.iter().map(|bounds| bounds.length).chain(own).collect();
        draw.rng.shuffle(&mut bounds);
        Site { table, shape, rank, along, bounds }
    }

    /// The visited part and its index arrays, given how the table is laid out.
    pub fn index(
        &self,
        draw: &mut Draw,
        table: &Layout,
        mut recipe: impl FnMut(&mut Draw) -> IndexRecipe,
    ) -> (Layout, Vec<Indices>) {
        let strides = self.along.iter().map(|axis| axis.map_or(0, |axis| table.strides[axis])).collect();
        let array = |&bounds: &Bounds| {
            recipe(draw).draw(draw, &self.shape[..self.rank], bounds, table.strides[bounds.axis])
        };
        let indices = self.bounds.iter().map(array).collect();
        (Layout { shape: self.shape.clone(), strides, offset: table.offset }, indices)
    }
}
