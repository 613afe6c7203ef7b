//! Reading JPEG and PNG files.

use std::fs::File;
use std::io::{Cursor, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, RgbImage};

/// The most that a file may hold, and the most that its pixels may take. A 200-megapixel photograph fits.
const MOST_BYTES: u64 = 640 << 20;

/// The image the right way up, without its alpha. The contents tell the format, whatever the name says.
pub fn upright_rgb(path: &Path) -> Result<RgbImage> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    let limit = format!("the limit of {} MiB", MOST_BYTES >> 20);
    ensure!(file.metadata()?.len() <= MOST_BYTES, "the file is larger than {limit}");
    file.by_ref().take(16).read_to_end(&mut bytes)?;
    let format = match image::guess_format(&bytes).ok().context("not a JPEG or PNG image")? {
        format @ (ImageFormat::Jpeg | ImageFormat::Png) => format,
        other => bail!("a {} image, and only JPEG and PNG are read", format!("{other:?}").to_uppercase()),
    };
    file.take(MOST_BYTES).read_to_end(&mut bytes)?;

    let mut decoder = ImageReader::with_format(Cursor::new(&bytes), format).into_decoder()?;
    let ((width, height), size) = (decoder.dimensions(), decoder.total_bytes());
    let size_as_rgb = (u64::from(width) * u64::from(height)).saturating_mul(3);
    ensure!(size_as_rgb > 0, "the image has no pixels");
    ensure!(size.max(size_as_rgb) <= MOST_BYTES, "its {width} × {height} pixels take more than {limit}");
    ensure!(format != ImageFormat::Jpeg || jpeg_has_its_end(&bytes), "the JPEG is truncated");
    let orientation = decoder.orientation()?;
    let mut image = DynamicImage::from_decoder(decoder)?;
    image.apply_orientation(orientation);
    Ok(image.into_rgb8())
}

/// The decoder paints what a truncated JPEG lacks in grey, and reports nothing.
fn jpeg_has_its_end(mut bytes: &[u8]) -> bool {
    loop {
        let skipped = match *bytes {
            [] => return false,
            [0xff, 0xd9, ..] => return true,
            // Tables and metadata may hold any bytes, such as a thumbnail with an end of its own.
            [0xff, 0xc4 | 0xdb | 0xe0..=0xfe, high, low, ..] => {
                2 + usize::from(u16::from_be_bytes([high, low]))
            }
            _ => 1,
        };
        bytes = bytes.get(skipped..).unwrap_or_default();
    }
}
