//! Compiled kernels on disk. The cache only ever saves time: none of its failures is an error.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::{env, fs};

use sha2::{Digest, Sha256};
use wootz_kernel::Result;

/// A file is named by the digest of its key, and holds a seal followed by the contents.
pub struct DiskCache {
    folder: PathBuf,
}

impl DiskCache {
    pub fn from_environment() -> Option<DiskCache> {
        let chosen = env::var_os("WOOTZ_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("wootz")))?;
        Some(DiskCache { folder: root.join("cuda") })
    }

    pub fn get_or_insert(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        if !make_private(&self.folder).unwrap_or(false) {
            return make();
        }
        let name: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
        let path = self.folder.join(name);
        let stored = fs::read(&path).unwrap_or_default();
        if let Some((found, contents)) = stored.split_first_chunk()
            && *found == seal(key, contents)
        {
            return Ok(contents.to_vec());
        }
        let contents = make()?;
        self.publish(&path, &[&seal(key, &contents), &contents[..]].concat()).ok();
        Ok(contents)
    }

    /// By renaming, so that no reader sees half a file.
    fn publish(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
        file.write_all(bytes)?;
        file.persist(path)?;
        Ok(())
    }
}

fn seal(key: &str, contents: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(contents).finalize().into()
}

/// Creates the folder if need be, and says whether only this user can put code there.
#[cfg(unix)]
fn make_private(folder: &Path) -> io::Result<bool> {
    use std::os::unix::fs::{DirBuilderExt, MetadataExt};
    fs::DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let metadata = fs::metadata(folder)?;
    // SAFETY: `geteuid` has no conditions.
    Ok(metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0)
}

/// The folder inherits the access rights of the user's profile.
#[cfg(not(unix))]
fn make_private(folder: &Path) -> io::Result<bool> {
    fs::create_dir_all(folder).map(|()| true)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What the cache gives for `key`, when making it anew would give `fresh`.
    fn get(folder: &Path, key: &str, fresh: &str) -> String {
        let cache = DiskCache { folder: folder.into() };
        String::from_utf8(cache.get_or_insert(key, || Ok(fresh.into())).unwrap()).unwrap()
    }

    #[test]
    fn an_entry_is_made_once_for_each_key() {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("not/there/yet");
        assert_eq!(get(&folder, "a", "first"), "first");
        assert_eq!(get(&folder, "a", "second"), "first");
        assert_eq!(get(&folder, "b", "third"), "third");
        assert_eq!(fs::read_dir(folder).unwrap().count(), 2);
    }

    #[test]
    fn a_damaged_entry_is_rebuilt() {
        let damages: [fn(&mut Vec<u8>); 4] =
            [Vec::clear, |bytes| bytes.truncate(34), |bytes| bytes[35] ^= 1, |bytes| bytes.push(0)];
        for damage in damages {
            let root = tempfile::tempdir().unwrap();
            let folder = root.path().join("cuda");
            get(&folder, "a", "first");
            let path = fs::read_dir(&folder).unwrap().next().unwrap().unwrap().path();
            let mut bytes = fs::read(&path).unwrap();
            damage(&mut bytes);
            fs::write(&path, bytes).unwrap();
            assert_eq!(get(&folder, "a", "second"), "second");
            assert_eq!(get(&folder, "a", "third"), "second");
        }
    }

    #[test]
    fn a_folder_that_cannot_be_made_is_harmless() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let folder = file.path().join("cuda");
        assert_eq!(get(&folder, "a", "first"), "first");
        assert_eq!(get(&folder, "a", "second"), "second");
    }

    #[cfg(unix)]
    #[test]
    fn the_folder_is_private_and_is_ignored_once_others_can_write_to_it() {
        use std::os::unix::fs::PermissionsExt;
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cuda");
        get(&folder, "a", "first");
        assert_eq!(fs::metadata(&folder).unwrap().permissions().mode() & 0o077, 0);
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(get(&folder, "a", "second"), "second");
    }
}
