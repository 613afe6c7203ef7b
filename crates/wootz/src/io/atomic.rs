//! Replacing a file so that a failure leaves the old one as it was.

use std::fs::{self, File, OpenOptions};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Fault;

/// Has `write` fill a temporary file, which then takes the place and the permissions of `path`.
pub(super) fn replace(path: &Path, write: impl FnOnce(&mut File) -> Result<(), Fault>) -> Result<(), Fault> {
    // Opening it refuses what an ordinary write would: a read-only file, a folder, a loop of links.
    let permissions = match OpenOptions::new().write(true).open(path) {
        Ok(file) if file.metadata()?.is_file() => Some(file.metadata()?.permissions()),
        Ok(mut pipe_or_device) => return write(&mut pipe_or_device),
        Err(error) if error.kind() == ErrorKind::NotFound => None,
        Err(error) => return Err(error.into()),
    };
    let target = follow_links(path)?;
    let folder = target.parent().ok_or("the path names no file")?;
    // `File::create_new` leaves the permissions to the umask, where `tempfile` would make the file private.
    let mut temporary =
        tempfile::Builder::new().prefix(".wootz").make_in(folder, |path| File::create_new(path))?;
    if let Some(permissions) = permissions {
        temporary.as_file().set_permissions(permissions)?;
    }
    write(temporary.as_file_mut())?;
    temporary.as_file().sync_all()?;
    temporary.persist(target).map_err(io::Error::from)?;
    Ok(())
}

/// Where a chain of symbolic links ends, whether or not a file is there.
fn follow_links(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    while path.is_symlink() {
        path = path.with_file_name("").join(fs::read_link(&path)?);
    }
    Ok(path)
}
