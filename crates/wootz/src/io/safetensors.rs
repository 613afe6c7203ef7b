//! Hugging Face's format: the header's size, a JSON header, and the arrays' bytes end to end.

use std::cmp::Reverse;
use std::io::{Read, Take, Write};

use safetensors::Dtype;
use safetensors::tensor::{Metadata as Header, TensorInfo};

use super::{Arrays, Contents, Fault, Metadata, elements, in_array};
use crate::{Array, DType};

/// The format's own limit.
const LONGEST_HEADER: u64 = 100_000_000;
const METADATA_KEY: &str = "__metadata__";

pub(super) fn read(reader: &mut Take<impl Read>) -> Result<Contents, Fault> {
    let length = elements::read_length(reader, 8)?;
    if length.to_le_bytes().iter().all(|byte| byte.is_ascii_graphic() || byte.is_ascii_whitespace()) {
        return Err("it holds text, not arrays: perhaps a Git LFS pointer, or a server's error page".into());
    }
    let json = elements::read_header(reader, length, LONGEST_HEADER)?;
    // This also checks that the offsets match the shapes, and leave neither gap nor overlap.
    let header: Header = serde_json::from_slice(&json).map_err(|error| format!("bad header: {error}"))?;
    let size = header.data_len() as u64;
    elements::require(reader, size, "the data")?;
    if reader.limit() > size {
        return Err(format!("{} bytes follow the last offset in the header", reader.limit() - size).into());
    }
    let mut arrays = Arrays::new();
    for name in header.offset_keys() {
        let info = header.info(&name).expect("the header lists it");
        let array = read_array(reader, info).map_err(|fault| in_array(&name, fault))?;
        arrays.insert(name, array);
    }
    Ok(Contents::Named(arrays, header.metadata().clone().into_iter().flatten().collect()))
}

fn read_array(reader: &mut Take<impl Read>, info: &TensorInfo) -> Result<Array, Fault> {
    let dtype = match DType::ALL.into_iter().find(|&dtype| stored_as(dtype) == info.dtype) {
        Some(dtype) => dtype,
        None if info.dtype.bitsize() == 8 => DType::U8, // the bits of an 8-bit float
        None => return Err(format!("dtype {} is not supported", info.dtype).into()),
    };
    elements::read(reader, &info.shape, dtype, false)
}

pub(super) fn write(writer: &mut impl Write, arrays: &Arrays, metadata: &Metadata) -> Result<(), Fault> {
    if arrays.contains_key(METADATA_KEY) {
        return Err(format!("the format reserves the name {METADATA_KEY:?}").into());
    }
    // With the widest first, every array is aligned for a reader that maps the file.
    let mut arrays: Vec<_> = arrays.iter().collect();
    arrays.sort_by_key(|(_, array)| Reverse(array.dtype().size()));
    let (mut infos, mut start) = (Vec::new(), 0usize);
    for &(name, array) in &arrays {
        let end = start.checked_add(array.nbytes()).ok_or("the arrays are too large for one file")?;
        let (dtype, shape) = (stored_as(array.dtype()), array.shape().to_vec());
        infos.push((name.clone(), TensorInfo { dtype, shape, data_offsets: (start, end) }));
        start = end;
    }
    let metadata = (!metadata.is_empty()).then(|| metadata.clone().into_iter().collect());
    let mut header = serde_json::to_value(Header::new(metadata, infos)?)?;
    header.sort_all_objects(); // so that the same arrays always give the same file
    let mut json = serde_json::to_vec(&header)?;
    json.resize(json.len().next_multiple_of(8), b' ');
    let length = json.len() as u64;
    if length > LONGEST_HEADER {
        return Err(format!("the header needs {length} bytes, and the limit is {LONGEST_HEADER}").into());
    }
    writer.write_all(&length.to_le_bytes())?;
    writer.write_all(&json)?;
    arrays.iter().try_for_each(|(_, array)| elements::write(writer, array))
}

fn stored_as(dtype: DType) -> Dtype {
    match dtype {
        DType::Bool => Dtype::BOOL,
        DType::U8 => Dtype::U8,
        DType::U16 => Dtype::U16,
        DType::U32 => Dtype::U32,
        DType::U64 => Dtype::U64,
        DType::I8 => Dtype::I8,
        DType::I16 => Dtype::I16,
        DType::I32 => Dtype::I32,
        DType::I64 => Dtype::I64,
        DType::F16 => Dtype::F16,
        DType::BF16 => Dtype::BF16,
        DType::F32 => Dtype::F32,
        DType::F64 => Dtype::F64,
        DType::C64 => Dtype::C64,
    }
}
