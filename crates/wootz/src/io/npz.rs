//! NumPy's format for named arrays: a zip archive of npy files.

use std::io::{BufWriter, Read, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Arrays, Fault, in_array, npy};
use crate::Array;

/// Deflate can spell 258 bytes in two bits, and no more.
const DEFLATE_BEST_RATIO: u64 = 1032;
/// From this size on, a member is written as zip64. Deflate may grow it, so this is well short of 4 GiB.
const LARGE_MEMBER: usize = 1 << 31;

pub(super) fn read(reader: impl Read + Seek, length: u64) -> Result<Arrays, Fault> {
    let mut archive = ZipArchive::new(reader).map_err(|error| format!("truncated, or not npz: {error}"))?;
    // No checksum covers the directory, and damage to it could rename arrays or leave some out.
    archive.validate_header_consistency()?;
    let (mut arrays, mut unclaimed) = (Arrays::new(), length);
    for index in 0..archive.len() {
        let member = archive.by_index(index)?;
        if member.is_dir() {
            continue;
        }
        let name = member.name()?.to_string();
        let name = name.strip_suffix(".npy").unwrap_or(&name);
        let (packed, size) = (member.compressed_size(), member.size());
        let ratio = if member.compression() == CompressionMethod::Stored { 1 } else { DEFLATE_BEST_RATIO };
        // Counting down also stops members that share their bytes, which is how a zip bomb is made.
        if packed > unclaimed || size > packed.saturating_mul(ratio) {
            return Err(in_array(
                name,
                format!("it claims a size of {size} bytes, more than is there").into(),
            ));
        }
        unclaimed -= packed;
        let array = read_member(member, size).map_err(|fault| in_array(name, fault))?;
        if arrays.insert(name.to_string(), array).is_some() {
            return Err(in_array(name, "two members have that name".into()));
        }
    }
    Ok(arrays)
}

fn read_member(mut member: impl Read, size: u64) -> Result<Array, Fault> {
    let array = npy::read(&mut member.by_ref().take(size))?;
    // The checksum is only compared at the member's end.
    match member.read(&mut [0])? {
        0 => Ok(array),
        _ => Err("it holds more bytes than its shape needs".into()),
    }
}

pub(super) fn write(writer: impl Write, arrays: &Arrays, compressed: bool) -> Result<(), Fault> {
    let method = if compressed { CompressionMethod::Deflated } else { CompressionMethod::Stored };
    let mut archive = ZipWriter::new_stream(writer);
    for (name, array) in arrays {
        let member = format!("{name}.npy");
        if u16::try_from(member.len()).is_err() || name.contains('\0') {
            return Err(format!("{:.100} cannot be a name in a zip archive", format!("{name:?}")).into());
        }
        let options = SimpleFileOptions::default().compression_method(method);
        archive.start_file(member, options.large_file(array.nbytes() >= LARGE_MEMBER))?;
        // The runs of a view can be as short as one element.
        let mut buffered = BufWriter::new(&mut archive);
        npy::write(&mut buffered, array)?;
        buffered.into_inner().map_err(std::io::Error::from)?;
    }
    archive.finish()?;
    Ok(())
}
