//! Loading and saving. `_files.py` chooses the format and completes file names.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::PathBuf;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyBytes, PyDict, PyString};
use wootz::io::{Arrays, Contents, Format, Metadata};

use crate::arguments::{Object, Strict};
use crate::array::ArrayObject;
use crate::error::{Result, value_error};

/// The most that passes through one `bytes` object, so that a large array is never held twice.
const CHUNK: usize = 1 << 22;

/// A binary file object. The library's errors cannot carry an exception, so the first that it raises is kept.
struct FileObject {
    object: Py<PyAny>,
    raised: Option<PyErr>,
}

impl FileObject {
    /// Runs `transfer` with the file and a name for it, while other threads run Python.
    fn detached<T: Send>(
        file: &Object,
        transfer: impl FnOnce(&mut FileObject, &str) -> wootz::Result<T> + Send,
    ) -> Result<T> {
        let name = file.getattr_opt("name")?.map_or("the file object".into(), |name| name.to_string());
        let mut stream = FileObject { object: file.clone().unbind(), raised: None };
        let result = file.py().detach(|| transfer(&mut stream, &name));
        stream.raised.map_or_else(|| Ok(result?), |exception| Err(exception.into()))
    }

    fn call<T>(&mut self, call: impl FnOnce(&Object) -> Result<T>) -> io::Result<T> {
        Python::attach(|py| call(self.object.bind(py))).map_err(|exception| {
            self.raised.get_or_insert(exception.into());
            io::Error::other("the file object raised an exception")
        })
    }
}

impl Read for FileObject {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.call(|file| {
            let read = file.call_method1("read", (into.len().min(CHUNK),))?;
            let bytes = read.cast::<PyBytes>().map_err(|_| value_error("[load] the file is not binary"))?;
            Ok(bytes.as_bytes().read(into).map_err(PyErr::from)?)
        })
    }
}

impl Seek for FileObject {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let (offset, whence): (i128, _) = match to {
            SeekFrom::Start(offset) => (offset.into(), 0),
            SeekFrom::Current(offset) => (offset.into(), 1),
            SeekFrom::End(offset) => (offset.into(), 2),
        };
        self.call(|file| {
            file.call_method1("seek", (offset, whence))?;
            Ok(file.call_method0("tell")?.extract()?)
        })
    }
}

impl Write for FileObject {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let chunk = &bytes[..bytes.len().min(CHUNK)];
        let count =
            self.call(|file| Ok(file.call_method1("write", (chunk,))?.extract::<Option<usize>>()?))?;
        Ok(count.map_or(chunk.len(), |count| count.min(chunk.len())))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(()) // as with Python's own savers, that is up to the file's owner
    }
}

/// The array or arrays at a path or in a file object, and the metadata.
#[pyfunction]
fn _load<'py>(py: Python<'py>, file: &Object, format: &str) -> Result<(Object<'py>, Metadata)> {
    let format = format.parse()?;
    let contents = if file.is_instance_of::<PyString>() {
        let path: PathBuf = file.extract()?;
        py.detach(|| wootz::io::load_as(path, format))?
    } else {
        FileObject::detached(file, |file, name| wootz::io::read(file, format, name))?
    };
    Ok(match contents {
        Contents::Array(array) => (ArrayObject::from(array).into_bound_py_any(py)?, Metadata::new()),
        Contents::Named(arrays, metadata) => {
            let objects = arrays.into_iter().map(|(name, array)| (name, ArrayObject::from(array)));
            (objects.into_py_dict(py)?.into_any(), metadata)
        }
    })
}

/// Saves an array, or a dict of them, to a path or a file object.
#[pyfunction]
#[pyo3(signature = (file, format, arrays, *, metadata = None, compress = false))]
fn _save(
    file: &Object,
    format: &str,
    arrays: &Object,
    metadata: Option<Metadata>,
    compress: bool,
) -> Result<()> {
    let format = if compress { Format::CompressedNpz } else { format.parse()? };
    let contents = match arrays.cast::<PyDict>() {
        Ok(named) if format != Format::Npy => {
            let named = named.iter().map(|(name, array)| Ok((name.extract()?, array.extract::<Strict>()?.0)));
            Contents::Named(named.collect::<Result<Arrays>>()?, metadata.unwrap_or_default())
        }
        _ => Contents::Array(arrays.extract::<Strict>()?.0),
    };
    if file.is_instance_of::<PyString>() {
        let path: PathBuf = file.extract()?;
        Ok(file.py().detach(|| wootz::io::save_as(path, format, contents))?)
    } else {
        FileObject::detached(file, |file, name| wootz::io::write(file, format, name, contents))
    }
}

pub fn register(core: &Bound<PyModule>) -> PyResult<()> {
    crate::add_functions!(core, _load, _save);
    Ok(())
}
