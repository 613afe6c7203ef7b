//! Compiled kernels on disk. The cache only ever saves time: none of its failures is an error.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::SystemTime;

use sha2::{Digest, Sha256};
use wootz_kernel::Result;

/// The bytes that the files may take: some thousands of kernels.
const LIMIT: u64 = 256 << 20;
/// Listing them all takes a while, so a process trims at its first write, and then after each such share of the limit.
const TRIMS_PER_LIMIT: u64 = 16;
/// Of entries, and of the temporary files that killed writers leave behind. No other file is ever removed.
const SUFFIX: &str = ".wootz-kernel";

/// A file is named by the digest of its key, and holds a seal followed by the contents. Its time is that of its last use.
pub struct DiskCache {
    folder: PathBuf,
    limit: u64,
    /// The bytes that this process has added.
    written: AtomicU64,
}

impl DiskCache {
    pub fn from_environment() -> Option<DiskCache> {
        let chosen = std::env::var_os("WOOTZ_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let root = chosen.or_else(|| Some(dirs::cache_dir()?.join("wootz")))?;
        Some(DiskCache::new(root.join("cuda"), LIMIT))
    }

    fn new(folder: PathBuf, limit: u64) -> DiskCache {
        DiskCache { folder, limit, written: AtomicU64::new(0) }
    }

    pub fn get_or_insert(&self, key: &str, make: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        if !make_private(&self.folder).unwrap_or(false) {
            return make();
        }
        let name: String = Sha256::digest(key).iter().map(|byte| format!("{byte:02x}")).collect();
        let path = self.folder.join(name + SUFFIX);
        let stored = self.read(&path).unwrap_or_default();
        if let Some((found, contents)) = stored.split_first_chunk()
            && *found == seal(key, contents)
        {
            return Ok(contents.to_vec());
        }
        let contents = make()?;
        let bytes = [&seal(key, &contents), &contents[..]].concat();
        let (size, interval) = (size_on_disk(bytes.len() as u64), self.limit / TRIMS_PER_LIMIT);
        let before = self.written.fetch_add(size, Relaxed);
        if before.next_multiple_of(interval) < before + size {
            self.trim(self.limit.saturating_sub(interval + size)).ok();
        }
        self.publish(&path, &bytes).ok();
        Ok(contents)
    }

    /// Nothing, unless it is a plain file of this user's. Opening a pipe would wait for ever.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        if fs::symlink_metadata(path)?.is_file() {
            let mut file = File::open(path)?;
            // Whoever can write to a folder above may have swapped this one since it was checked.
            let metadata = file.metadata()?;
            if is_private(&metadata) && metadata.len() <= self.limit {
                file.read_to_end(&mut bytes)?;
                file.set_modified(SystemTime::now()).ok();
            }
        }
        Ok(bytes)
    }

    /// By renaming, so that no reader sees half a file.
    fn publish(&self, path: &Path, bytes: &[u8]) -> io::Result<()> {
        let mut file = tempfile::Builder::new().suffix(SUFFIX).tempfile_in(&self.folder)?;
        file.write_all(bytes)?;
        fs::remove_dir(path).ok(); // a rename replaces anything but a folder
        file.persist(path)?;
        Ok(())
    }

    /// Keeps the files that were used last, as far as they fit `room`. Other processes may be doing the same.
    fn trim(&self, room: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok().filter(Metadata::is_file)?;
            let is_ours = entry.file_name().to_str()?.ends_with(SUFFIX);
            is_ours.then_some((metadata.modified().ok()?, size_on_disk(metadata.len()), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.flatten().filter_map(describe).collect();
        files.sort_unstable();
        let mut kept = 0;
        for (_, size, path) in files.into_iter().rev() {
            if kept + size <= room {
                kept += size;
            } else {
                fs::remove_file(path).ok();
            }
        }
        Ok(())
    }
}

/// In whole blocks, so that empty files count too.
fn size_on_disk(bytes: u64) -> u64 {
    bytes.max(1).next_multiple_of(4096)
}

fn seal(key: &str, contents: &[u8]) -> [u8; 32] {
    Sha256::new().chain_update(key).chain_update(contents).finalize().into()
}

/// Creates the folder if need be, and says whether only this user can put code there.
fn make_private(folder: &Path) -> io::Result<bool> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)?;
    Ok(is_private(&fs::metadata(folder)?))
}

/// Whether only this user can change it.
#[cfg(unix)]
fn is_private(metadata: &Metadata) -> bool {
    use std::os::unix::fs::MetadataExt;
    // SAFETY: `geteuid` has no conditions.
    metadata.uid() == unsafe { libc::geteuid() } && metadata.mode() & 0o022 == 0
}

/// The folder inherits the access rights of the user's profile.
#[cfg(not(unix))]
fn is_private(_: &Metadata) -> bool {
    true
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// What the cache gives for `key`, when making it anew would give `fresh`.
    fn get(folder: &Path, key: &str, fresh: &str) -> String {
        let cache = DiskCache::new(folder.into(), LIMIT);
        String::from_utf8(cache.get_or_insert(key, || Ok(fresh.into())).unwrap()).unwrap()
    }

    fn files(folder: &Path) -> Vec<PathBuf> {
        fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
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

    /// After `damage` to its file, an entry is made again, and only once.
    fn assert_rebuilt(damage: impl FnOnce(&Path) -> io::Result<()>) {
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cuda");
        get(&folder, "a", "first");
        damage(&files(&folder)[0]).unwrap();
        assert_eq!(get(&folder, "a", "second"), "second");
        assert_eq!(get(&folder, "a", "third"), "second");
    }

    #[test]
    fn a_damaged_entry_is_rebuilt() {
        let length = 32 + "first".len();
        for length in [0, 31, 32, length as u64 - 1, length as u64 + 1, LIMIT + 1] {
            assert_rebuilt(|path| File::options().write(true).open(path)?.set_len(length));
        }
        for flipped in 0..length {
            assert_rebuilt(|path| {
                let mut bytes = fs::read(path)?;
                bytes[flipped] ^= 1;
                fs::write(path, bytes)
            });
        }
        assert_rebuilt(|path| fs::remove_file(path).and_then(|()| fs::create_dir(path)));
        assert_rebuilt(|path| fs::remove_dir_all(path.parent().unwrap()));
    }

    #[cfg(unix)]
    #[test]
    fn a_pipe_a_link_or_a_file_that_others_can_write_is_replaced_unread() {
        use std::os::unix::fs::{PermissionsExt, symlink};
        let mkfifo = |path: &Path| std::process::Command::new("mkfifo").arg(path).status();
        assert_rebuilt(|path| {
            fs::remove_file(path).and_then(|()| mkfifo(path)).map(|made| assert!(made.success()))
        });
        assert_rebuilt(|path| {
            let moved = path.with_extension("moved");
            fs::rename(path, &moved).and_then(|()| symlink(moved, path))
        });
        assert_rebuilt(|path| fs::set_permissions(path, fs::Permissions::from_mode(0o666)));
    }

    #[test]
    fn the_cache_keeps_to_its_limit_and_to_what_is_in_use() {
        const FILES: usize = 64;
        let root = tempfile::tempdir().unwrap();
        let folder = root.path().join("cuda");
        get(&folder, "favourite", "first");
        let [leftover, notes] = [format!(".tmpKILLED{SUFFIX}"), "notes".into()].map(|name| folder.join(name));
        [&leftover, &notes].iter().for_each(|path| fs::write(path, "half").unwrap());

        let cache = DiskCache::new(folder.clone(), FILES as u64 * 4096);
        for key in 0..2 * FILES {
            // A minute passes, as a file system's clock may be too coarse to order these steps.
            for file in files(&folder).iter().map(|path| File::options().write(true).open(path).unwrap()) {
                file.set_modified(file.metadata().unwrap().modified().unwrap() - Duration::from_secs(60))
                    .unwrap();
            }
            assert_eq!(get(&folder, "favourite", "again"), "first");
            cache.get_or_insert(&key.to_string(), || Ok(vec![0])).unwrap();
            assert!((key.min(FILES * 3 / 4)..=FILES + 1).contains(&files(&folder).len()));
        }
        assert!(notes.exists() && !leftover.exists());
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
        for path in [&folder, &files(&folder)[0]] {
            assert_eq!(fs::metadata(path).unwrap().permissions().mode() & 0o077, 0);
        }
        fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
        assert_eq!(get(&folder, "a", "second"), "second");
    }
}
