//! Problems of the indexing families.

use wootz::DType::{F32, U32};

use super::case::{Case, Sum};
use super::pattern::{Pattern, seeded, shuffled};

/// The most indices that are drawn. Further ones repeat them.
const DRAWN: usize = 1 << 21;

/// Half of a table's rows, in a random order. None is read twice, which a cache would make cheap.
pub fn gather(rows: usize, width: usize) -> Case {
    let (count, rng) = (rows / 2, &mut seeded());
    let indices = shuffled(rows, rng).into_iter().take(count).map(|row| row as f32);
    Case {
        problem: format!("{count} of {rows} rows of {width}"),
        dtype: F32,
        operands: vec![Pattern::noise(&[rows, width], F32, rng), Pattern::new(&[count], U32, indices)],
        call: Box::new(|x| x[0].take(&x[1], 0)),
        element: Box::new(|x, at| Sum {
            value: x[0].get(&[x[1].get(&at[..1]) as usize, at[1]]),
            magnitude: 0.0,
        }),
        operations: 0,
        unread: (rows - count) * width * F32.size(),
    }
}

/// `count` rows are added to those of a table that are drawn at random.
pub fn scatter(count: usize, rows: usize, width: usize) -> Case {
    let rng = &mut seeded();
    let indices = Pattern::new(&[count], U32, (0..count.min(DRAWN)).map(|_| rng.usize(..rows) as f32));
    Case {
        problem: format!("{count} into {rows} rows of {width}"),
        dtype: F32,
        operands: vec![
            Pattern::noise(&[rows, width], F32, rng),
            indices,
            Pattern::noise(&[count, width], F32, rng),
        ],
        call: Box::new(|x| x[0].at(&x[1]).add(&x[2])),
        element: Box::new(|x, at| {
            let target = at[0] as f32;
            let positions = x[1].values().enumerate().filter(|&(_, row)| row == target);
            Sum::of(positions.map(|(position, _)| x[2].get(&[position, at[1]])).chain([x[0].get(at)]))
        }),
        operations: 0,
        unread: 0,
    }
}
