//! Antialiased resizing that gives the pixels which models are trained on: Pillow's.
//!
//! The `image` crate's resize rounds otherwise, which reorders close classes, and it cannot compute only the
//! part that a crop keeps, so a long, thin image would fill the memory.

use std::ops::Range;

use image::RgbImage;
use serde::Deserialize;

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Filter {
    Bilinear,
    Bicubic,
}

impl Filter {
    fn radius(self) -> f64 {
        match self {
            Filter::Bilinear => 1.0,
            Filter::Bicubic => 2.0,
        }
    }

    fn at(self, distance: f64) -> f64 {
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Filter::Bilinear, x) => 1.0 - x,
            (Filter::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Filter::Bicubic, x) => ((-0.5 * x + 2.5) * x - 4.0) * x + 2.0,
        }
    }
}

/// The length that an axis is resized to, and the part of that which is wanted. It is never empty.
pub struct Window {
    pub resized: f64,
    pub kept: Range<usize>,
}

/// The kept pixels of the resized image, row by row.
pub fn resample(image: &RgbImage, filter: Filter, columns: Window, rows: Window) -> Vec<[u8; 3]> {
    let (across, down) = (columns.blends(image.width(), filter), rows.blends(image.height(), filter));
    let (top, bottom) = (down[0].sources.start, down[down.len() - 1].sources.end);
    let lines = image.as_chunks().0.chunks(image.width() as usize).take(bottom).skip(top);
    let narrowed: Vec<Vec<_>> =
        lines.map(|line| across.iter().map(|blend| blend.of(|x| line[x])).collect()).collect();
    let places = down.iter().flat_map(|blend| (0..across.len()).map(move |x| (blend, x)));
    places.map(|(blend, x)| blend.of(|y| narrowed[y - top][x])).collect()
}

impl Window {
    /// A blend for each kept pixel, along an axis that has `length` pixels now.
    fn blends(self, length: u32, filter: Filter) -> Vec<Blend> {
        let step = f64::from(length) / self.resized;
        let stretch = step.max(1.0); // a filter as wide as the step is what prevents aliasing
        let blend = |pixel: usize| {
            let (centre, reach) = ((pixel as f64 + 0.5) * step, filter.radius() * stretch);
            let edge = |place: f64| place.round().clamp(0.0, length.into()) as usize;
            let sources = edge(centre - reach)..edge(centre + reach);
            let weights = sources.clone().map(|source| filter.at((source as f64 + 0.5 - centre) / stretch));
            let total: f64 = weights.clone().sum();
            Blend { sources, weights: weights.map(|weight| (weight / total) as f32).collect() }
        };
        self.kept.map(blend).collect()
    }
}

/// A weighted sum of neighbouring pixels along one axis.
struct Blend {
    sources: Range<usize>,
    weights: Vec<f32>,
}

impl Blend {
    fn of(&self, pixel_at: impl Fn(usize) -> [u8; 3]) -> [u8; 3] {
        let mut sums = [0.5; 3]; // so that the cast rounds
        for (pixel, weight) in self.sources.clone().map(pixel_at).zip(&self.weights) {
            sums.iter_mut().zip(pixel).for_each(|(sum, value)| *sum += weight * f32::from(value));
        }
        sums.map(|sum| sum as u8)
    }
}
