//! Sorting.

use std::cmp::Ordering;

use wootz_kernel::{DType, Scalar, Sort};

use super::{Estimate, copies};

fn compare(x: Scalar, y: Scalar) -> Ordering {
    if let (Scalar::Int(x), Scalar::Int(y)) = (x, y) {
        return x.cmp(&y);
    }
    let (x, y) = (x.real(), y.real());
    x.partial_cmp(&y).unwrap_or(x.is_nan().cmp(&y.is_nan()))
}

/// A full sort. With a pivot, the elements on either side of it may come in any order.
pub fn sort(sort: &Sort, buffers: &[Vec<u8>]) -> Vec<Estimate> {
    let length = sort.input.layout.shape[sort.input.layout.rank() - 1];
    let mut sorted = Vec::new();
    for row in copies(&sort.input, buffers).chunks(length) {
        let mut places: Vec<_> = (0..length).collect();
        places.sort_by(|&x, &y| compare(row[x].value, row[y].value));
        sorted.extend(places.into_iter().enumerate().map(|(rank, place)| {
            let result = match sort.gives_places {
                true => Estimate::copy_of(&(place as u32).to_ne_bytes(), DType::U32),
                false => row[place],
            };
            if sort.pivot.is_some_and(|pivot| pivot != rank) { result.in_any_order() } else { result }
        }));
    }
    sorted
}
