//! From an image file to a model's input, by the steps that `timm` takes.

mod decode;
mod resample;

use std::path::Path;

use anyhow::{Result, ensure};
use serde::Deserialize;
use wootz::Array;

use resample::{Filter, Window, resample};

/// The longest side that an image may be resized to. Far past any real model's.
const LONGEST_SIDE: f64 = 4096.0;

/// A model's `pretrained_cfg`.
#[derive(Deserialize)]
pub struct Preprocessing {
    input_size: [usize; 3],
    interpolation: Filter,
    /// The part of the shorter side that the crop keeps.
    crop_pct: f64,
    crop_mode: Option<String>,
    mean: [f32; 3],
    std: [f32; 3],
}

impl Preprocessing {
    pub fn check(&self) -> Result<()> {
        let Preprocessing { input_size: size @ [channels, height, width], crop_pct, std, .. } = *self;
        ensure!(channels == 3 && height == width && width > 0, "input_size {size:?} is not a square in RGB");
        ensure!(
            crop_pct > 0.0 && crop_pct <= 1.0,
            "crop_pct is {crop_pct}, and must be above 0 and at most 1"
        );
        ensure!(self.shorter_side() <= LONGEST_SIDE, "input_size / crop_pct is more than {LONGEST_SIDE}");
        ensure!(std.iter().all(|&deviation| deviation > 0.0), "std is {std:?}, and must be positive");
        let mode = self.crop_mode.as_deref().unwrap_or("center");
        ensure!(mode == "center", "crop_mode is {mode:?}, not \"center\"");
        Ok(())
    }

    fn shorter_side(&self) -> f64 {
        (self.input_size[1] as f64 / self.crop_pct).floor()
    }

    /// The middle of the resized image, normalised: `float32` of shape `[side, side, 3]`.
    pub fn read(&self, path: &Path) -> Result<Array> {
        let (image, side) = (decode::upright_rgb(path)?, self.input_size[1]);
        let shorter = f64::from(image.width().min(image.height()));
        let [columns, rows] = [image.width(), image.height()].map(|length| {
            let resized = (self.shorter_side() * f64::from(length) / shorter).floor();
            let start = ((resized - side as f64) / 2.0).round_ties_even() as usize;
            Window { resized, kept: start..start + side }
        });
        let normalise = |pixel: [u8; 3]| {
            [0, 1, 2]
                .map(|channel| (f32::from(pixel[channel]) / 255.0 - self.mean[channel]) / self.std[channel])
        };
        let pixels = resample(&image, self.interpolation, columns, rows);
        let values: Vec<f32> = pixels.into_iter().flat_map(normalise).collect();
        Ok(Array::from_slice(&values, &[side, side, 3])?)
    }
}
