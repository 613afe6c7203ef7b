//! Loading and saving arrays as npy, npz and safetensors.
//!
//! ```
//! use wootz::{DType, io, ones};
//!
//! # let folder = tempfile::tempdir().unwrap();
//! let path = folder.path().join("model.safetensors");
//! io::save(&path, io::Arrays::from([("weight".to_string(), ones(&[2, 3], DType::BF16)?)]))?;
//!
//! let weights = io::load(&path)?.into_arrays()?;
//! assert_eq!(weights["weight"].shape(), [2, 3]);
//! # Ok::<(), wootz::Error>(())
//! ```

mod atomic;
mod elements;
mod npy;
mod npz;
mod safetensors;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufReader, BufWriter, Read, Seek, SeekFrom, Write};
use std::path::Path;
use std::str::FromStr;

use crate::{Array, Error, Result, eval};

/// Arrays by name.
pub type Arrays = BTreeMap<String, Array>;

/// The free text of a safetensors file.
pub type Metadata = BTreeMap<String, String>;

/// What is wrong with a file, before the file's name is put in front of it.
type Fault = Box<dyn std::error::Error>;

/// A file format. It parses from its extension, without the dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Format {
    /// One array, as NumPy saves it.
    Npy,
    /// A zip archive of npy files.
    Npz,
    /// The same, deflated. Only saving tells the two apart.
    CompressedNpz,
    /// Named arrays, and metadata.
    Safetensors,
}

impl Format {
    /// The format that a path's extension names.
    pub fn of(path: impl AsRef<Path>) -> Result<Format> {
        let path = path.as_ref();
        path.extension().and_then(|extension| extension.to_str()?.parse().ok()).ok_or_else(|| {
            let fault = "unknown format: the name does not end in .npy, .npz or .safetensors";
            in_file(&path.to_string_lossy(), fault.into())
        })
    }
}

impl FromStr for Format {
    type Err = Error;

    fn from_str(name: &str) -> Result<Format> {
        match name.to_ascii_lowercase().as_str() {
            "npy" => Ok(Format::Npy),
            "npz" => Ok(Format::Npz),
            "safetensors" => Ok(Format::Safetensors),
            _ => Err(Error::invalid("format", format!("{name:?} is not npy, npz or safetensors"))),
        }
    }
}

/// What a file holds.
#[derive(Clone, Debug)]
pub enum Contents {
    /// The one array of an npy file.
    Array(Array),
    /// The arrays of an npz or safetensors file. Only the latter has metadata.
    Named(Arrays, Metadata),
}

impl Contents {
    /// The array of an npy file.
    pub fn into_array(self) -> Result<Array> {
        match self {
            Contents::Array(array) => Ok(array),
            Contents::Named(..) => Err(Error::invalid("load", "the file holds named arrays, not just one")),
        }
    }

    /// The arrays of an npz or safetensors file.
    pub fn into_arrays(self) -> Result<Arrays> {
        match self {
            Contents::Named(arrays, _) => Ok(arrays),
            Contents::Array(_) => Err(Error::invalid("load", "the file holds one array, which has no name")),
        }
    }

    fn eval(&self) -> Result<()> {
        match self {
            Contents::Array(array) => eval(array),
            Contents::Named(arrays, _) => eval(arrays),
        }
    }
}

impl From<Array> for Contents {
    fn from(array: Array) -> Contents {
        Contents::Array(array)
    }
}

impl From<Arrays> for Contents {
    fn from(arrays: Arrays) -> Contents {
        Contents::Named(arrays, Metadata::new())
    }
}

/// Reads a whole file now, in the format of its extension. What becomes of the file later changes nothing.
pub fn load(path: impl AsRef<Path>) -> Result<Contents> {
    load_as(&path, Format::of(&path)?)
}

/// As [`load`], whatever the extension.
pub fn load_as(path: impl AsRef<Path>, format: Format) -> Result<Contents> {
    let name = path.as_ref().to_string_lossy();
    let file = File::open(&path).map_err(|error| in_file(&name, error.into()))?;
    read(BufReader::new(file), format, &name)
}

/// Reads from where `reader` stands, and leaves it just past an npy array. Errors call it `name`.
pub fn read(mut reader: impl Read + Seek, format: Format, name: &str) -> Result<Contents> {
    decode(&mut reader, format).map_err(|fault| in_file(name, fault))
}

/// Evaluates the arrays and saves them in the format of the path's extension.
///
/// A file that is already there is replaced only once the new one is complete.
pub fn save(path: impl AsRef<Path>, contents: impl Into<Contents>) -> Result<()> {
    save_as(&path, Format::of(&path)?, contents)
}

/// As [`save`], whatever the extension.
pub fn save_as(path: impl AsRef<Path>, format: Format, contents: impl Into<Contents>) -> Result<()> {
    let (path, contents) = (path.as_ref(), contents.into());
    contents.eval()?;
    atomic::replace(path, |file| encode(file, format, &contents))
        .map_err(|fault| in_file(&path.to_string_lossy(), fault))
}

/// Evaluates the arrays and writes them to `writer`, which need not be buffered. Errors call it `name`.
pub fn write(
    mut writer: impl Write,
    format: Format,
    name: &str,
    contents: impl Into<Contents>,
) -> Result<()> {
    let contents = contents.into();
    contents.eval()?;
    encode(&mut writer, format, &contents).map_err(|fault| in_file(name, fault))
}

fn decode(reader: &mut (impl Read + Seek), format: Format) -> Result<Contents, Fault> {
    // Every size that a header claims is held against this one before memory is asked for.
    let start = reader.stream_position()?;
    let length = reader.seek(SeekFrom::End(0))?.saturating_sub(start);
    reader.seek(SeekFrom::Start(start))?;
    match format {
        Format::Npy => npy::read(&mut reader.take(length)).map(Contents::from),
        Format::Npz | Format::CompressedNpz => npz::read(reader, length).map(Contents::from),
        Format::Safetensors => safetensors::read(&mut reader.take(length)),
    }
}

fn encode(writer: &mut dyn Write, format: Format, contents: &Contents) -> Result<(), Fault> {
    let mut writer = BufWriter::new(writer);
    match (format, contents) {
        (Format::Npy, Contents::Array(array)) => npy::write(&mut writer, array),
        (Format::Npy, _) => Err("npy holds one array; save named arrays as npz or safetensors".into()),
        (_, Contents::Array(_)) => Err("this format holds named arrays; save a single one as npy".into()),
        (Format::Safetensors, Contents::Named(arrays, metadata)) => {
            safetensors::write(&mut writer, arrays, metadata)
        }
        (_, Contents::Named(_, metadata)) if !metadata.is_empty() => {
            Err("npz has no place for metadata; use safetensors".into())
        }
        (_, Contents::Named(arrays, _)) => npz::write(&mut writer, arrays, format == Format::CompressedNpz),
    }?;
    Ok(writer.flush()?)
}

/// Says which of a file's arrays a fault is in.
fn in_array(name: &str, fault: Fault) -> Fault {
    if is_of_the_machine(&fault) { fault } else { format!("array {name:?}: {fault}").into() }
}

fn in_file(name: &str, fault: Fault) -> Error {
    match fault.downcast_ref::<Error>() {
        Some(error) if is_of_the_machine(&fault) => error.clone(),
        _ => Error::File { path: name.to_string(), reason: fault.to_string() },
    }
}

/// Whether the file is not to blame, so that the error should keep its own kind.
fn is_of_the_machine(fault: &Fault) -> bool {
    matches!(
        fault.downcast_ref(),
        Some(Error::OutOfMemory { .. } | Error::Device { .. } | Error::Interrupted)
    )
}
