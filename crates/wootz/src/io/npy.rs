//! NumPy's format for one array: a magic string, a version, a Python dict, and the elements.

use std::ffi::c_long;
use std::io::{Read, Take, Write};

use serde_json::Value;

use super::{Fault, elements};
use crate::{Array, DType, Kind, Shape};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy's own limit.
const LONGEST_HEADER: u64 = 10_000;
const ALIGNMENT: usize = 64;
/// But for these, the dict is JSON5. Python 2 wrote `3L` for a long integer, and `u'a'` for Unicode.
const TO_JSON5: [(&str, &str); 7] =
    [("(", "["), (")", "]"), ("True", "true"), ("False", "false"), ("L,", ","), ("L]", "]"), ("u'", "'")];
/// NumPy's letters and names for C's types, with the kind and the size that each has on this machine.
const C_TYPES: [(&[&str], char, usize); 17] = [
    (&["?", "bool_"], 'b', 1),
    (&["b", "byte"], 'i', 1),
    (&["B", "ubyte"], 'u', 1),
    (&["h", "short"], 'i', 2),
    (&["H", "ushort"], 'u', 2),
    (&["i", "intc"], 'i', 4),
    (&["I", "uintc"], 'u', 4),
    (&["l", "long"], 'i', size_of::<c_long>()),
    (&["L", "ulong"], 'u', size_of::<c_long>()),
    (&["q", "longlong"], 'i', 8),
    (&["Q", "ulonglong"], 'u', 8),
    (&["n", "p", "int", "int_", "intp"], 'i', size_of::<isize>()),
    (&["N", "P", "uint", "uintp"], 'u', size_of::<usize>()),
    (&["e", "half"], 'f', 2),
    (&["f", "single"], 'f', 4),
    (&["d", "double", "float"], 'f', 8),
    (&["F", "csingle"], 'c', 8),
];

struct Header {
    dtype: DType,
    big_endian: bool,
    column_major: bool,
    shape: Vec<usize>,
}

pub(super) fn read(reader: &mut Take<impl Read>) -> Result<Array, Fault> {
    let start = elements::read_header(reader, MAGIC.len() as u64 + 2, LONGEST_HEADER)?;
    let length = match start.strip_prefix(MAGIC) {
        Some([1, 0]) => elements::read_length(reader, 2)?,
        Some([2 | 3, 0]) => elements::read_length(reader, 4)?,
        Some([major, minor]) => return Err(format!("the header has unknown version {major}.{minor}").into()),
        _ => return Err("not an npy file: the header lacks NumPy's magic string".into()),
    };
    let text = elements::read_header(reader, length, LONGEST_HEADER)?;
    let Header { dtype, big_endian, column_major, mut shape } = parse(&String::from_utf8_lossy(&text))?;
    if column_major {
        shape.reverse();
    }
    let array = elements::read(reader, &shape, dtype, big_endian)?;
    Ok(if column_major { array.t()? } else { array })
}

pub(super) fn write(writer: &mut impl Write, array: &Array) -> Result<(), Fault> {
    let order = if array.dtype().size() == 1 { '|' } else { '<' };
    let (code, shape) = (type_code(array.dtype()), Shape::from(array.shape()));
    let dict = format!("{{'descr': '{order}{code}', 'fortran_order': False, 'shape': {shape}, }}");
    let before = MAGIC.len() + 4;
    let width = (before + dict.len() + 1).next_multiple_of(ALIGNMENT) - before - 1;
    let text = format!("{dict:width$}\n");
    let length = u16::try_from(text.len()).expect("32 axes fit a version 1 header");
    writer.write_all(&[MAGIC, &[1, 0], &length.to_le_bytes(), text.as_bytes()].concat())?;
    elements::write(writer, array)
}

fn parse(text: &str) -> Result<Header, Fault> {
    // A plain header has only its dict and its shape.
    if text.matches(['{', '(', '[']).count() > 2 {
        return Err("the header is nested: structured dtypes are not supported".into());
    }
    let json = TO_JSON5.iter().fold(text.to_owned(), |text, (python, json)| text.replace(python, json));
    let Ok(Value::Object(entries)) = json5::from_str(&json) else {
        return Err(format!(
            "the header is not a Python dict: {:.100}",
            text.trim().escape_debug().to_string()
        )
        .into());
    };
    let field = |name: &str| entries.get(name).ok_or_else(|| format!("the header lacks {name:?}"));
    let (descr, order, shape) = (field("descr")?, field("fortran_order")?, field("shape")?);
    let (dtype, big_endian) = (descr.as_str().and_then(parse_dtype))
        .ok_or_else(|| format!("dtype {descr} is not supported: only bools and numbers up to 64 bits are"))?;
    let length = |length: &Value| usize::try_from(length.as_u64()?).ok();
    Ok(Header {
        dtype,
        big_endian,
        column_major: order.as_bool().ok_or_else(|| format!("the header's fortran_order is {order}"))?,
        shape: (shape.as_array().and_then(|lengths| lengths.iter().map(length).collect()))
            .ok_or_else(|| format!("shape {shape} is not a tuple of lengths"))?,
    })
}

/// The dtype that a string such as `<f4`, `<f` or `float32` names, and whether it is big-endian.
fn parse_dtype(descr: &str) -> Option<(DType, bool)> {
    let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(descr);
    let c_type = C_TYPES.iter().find(|(names, ..)| names.contains(&code));
    let code = c_type.map_or(code.into(), |(_, letter, size)| format!("{letter}{size}"));
    let dtype = DType::ALL.into_iter().find(|&dtype| type_code(dtype) == code || dtype.name() == code)?;
    Some((dtype, descr.starts_with('>')))
}

fn type_code(dtype: DType) -> String {
    let letter = match dtype.kind() {
        // NumPy has no bfloat16. MLX and `ml_dtypes` both save it as two raw bytes.
        _ if dtype == DType::BF16 => 'V',
        Kind::Bool => 'b',
        Kind::Unsigned => 'u',
        Kind::Signed => 'i',
        Kind::Float => 'f',
        Kind::Complex => 'c',
    };
    format!("{letter}{}", dtype.size())
}
