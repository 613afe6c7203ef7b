//! The bytes that follow a header, in any of the formats.

use std::io::{Read, Take, Write};

use super::Fault;
use crate::graph::Spec;
use crate::{Array, DType};

const _: () = assert!(cfg!(target_endian = "little"), "files are read and written in the host's byte order");

/// Refuses to go on unless `bytes` more can be read.
pub(super) fn require(reader: &Take<impl Read>, bytes: u64, what: &str) -> Result<(), Fault> {
    match reader.limit() {
        left if left < bytes => {
            Err(format!("truncated: {what} needs {bytes} bytes, but {left} are left").into())
        }
        _ => Ok(()),
    }
}

/// The next `length` bytes, which are part of a header that may be no longer than `most`.
pub(super) fn read_header(reader: &mut Take<impl Read>, length: u64, most: u64) -> Result<Vec<u8>, Fault> {
    if length > most {
        return Err(format!("the header claims a size of {length} bytes, and the limit is {most}").into());
    }
    require(reader, length, "the header")?;
    let mut header = vec![0; length as usize];
    reader.read_exact(&mut header)?;
    Ok(header)
}

/// The little-endian number in the next `bytes` bytes of a header.
pub(super) fn read_length(reader: &mut Take<impl Read>, bytes: usize) -> Result<u64, Fault> {
    require(reader, bytes as u64, "the header's size")?;
    let mut length = [0; 8];
    reader.read_exact(&mut length[..bytes])?;
    Ok(u64::from_le_bytes(length))
}

/// Reads row-major elements straight into a new array's memory.
pub(super) fn read(
    reader: &mut Take<impl Read>,
    shape: &[usize],
    dtype: DType,
    big_endian: bool,
) -> Result<Array, Fault> {
    Spec::check_limits("load", shape)?;
    let spec = Spec::new(shape, dtype);
    let bytes = spec.shape.size() * dtype.size();
    require(reader, bytes as u64, &format!("{dtype} of shape {}", spec.shape))?;
    Array::loaded(shape, dtype, |bytes| {
        reader.read_exact(bytes)?;
        if big_endian {
            let number = if dtype == DType::C64 { DType::F32 } else { dtype };
            bytes.chunks_exact_mut(number.size()).for_each(<[u8]>::reverse);
        }
        Ok(())
    })
}

/// Writes the elements in row-major order, without first gathering those of a view.
pub(super) fn write(writer: &mut impl Write, array: &Array) -> Result<(), Fault> {
    Ok(array.host_view()?.runs().try_for_each(|run| writer.write_all(run))?)
}
