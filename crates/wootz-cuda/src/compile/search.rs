//! Where NVRTC is looked for, and which copies will do.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};
use std::{env, fs};

use super::nvrtc::{self, Nvrtc};

/// The first with C++20 and `sm_90a`.
const OLDEST_MAJOR: u32 = 12;

static PYTHON_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder of Python's `nvidia` namespace to those in which NVRTC is looked for.
pub fn add_nvrtc_folder(folder: PathBuf) {
    PYTHON_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).push(folder);
}

fn file_name(major: u32) -> String {
    if cfg!(windows) { format!("nvrtc64_{major}0_0.dll") } else { format!("libnvrtc.so.{major}") }
}

/// The libraries to try, in order. The last are bare names, for the loader to find.
fn candidates(
    chosen: Option<PathBuf>,
    python: &[PathBuf],
    toolkits: &[PathBuf],
    driver_major: u32,
) -> Vec<PathBuf> {
    let majors = || (OLDEST_MAJOR..=driver_major).rev();
    let (file, folder) =
        if chosen.as_deref().is_some_and(Path::is_dir) { (None, chosen) } else { (chosen, None) };
    let wheels = python.iter().flat_map(|nvidia| {
        majors()
            .map(|major| format!("cu{major}"))
            .chain(["cuda_nvrtc".into()])
            .map(|wheel| nvidia.join(wheel))
    });
    let below: &[_] = if cfg!(windows) { &["bin", "bin/x64", "bin/x86_64"] } else { &["lib", "lib64"] };
    let installed =
        wheels.chain(toolkits.iter().cloned()).flat_map(|root| below.iter().map(move |b| root.join(b)));
    let in_folders = folder.into_iter().chain(installed);
    let present = in_folders.flat_map(|folder| majors().map(move |major| folder.join(file_name(major))));
    let on_path = majors().map(|major| file_name(major).into());
    file.into_iter().chain(present.filter(|path| path.is_file())).chain(on_path).collect()
}

/// NVRTC opens its built-ins by name alone, which works only if they are loaded or on the loader's path.
fn load_builtins(library: &Path) {
    let neighbours = library.parent().and_then(|folder| fs::read_dir(folder).ok()).into_iter().flatten();
    for path in neighbours.flatten().map(|entry| entry.path()) {
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with("libnvrtc-builtins.so") || name.starts_with("nvrtc-builtins64") {
            nvrtc::load(&path).ok(); // if they are really missing, the first compile says so
        }
    }
}

fn open(path: &Path, arch: u32, driver_major: u32) -> Result<Nvrtc, String> {
    let nvrtc = Nvrtc::open(path).map_err(|error| error.source().unwrap_or(&error).to_string())?;
    let (major, minor) = nvrtc.version;
    let objection = if major > driver_major {
        format!("too new for a CUDA {driver_major} driver")
    } else if major < OLDEST_MAJOR {
        "too old".to_owned()
    } else if !nvrtc.archs.contains(&arch) {
        format!("which does not know sm_{arch}")
    } else {
        load_builtins(path);
        return Ok(nvrtc);
    };
    Err(format!("{} is version {major}.{minor}, {objection}", path.display()))
}

/// The first copy that will do, or a message that says what to install.
pub fn find(arch: u32, driver_major: u32) -> Result<Nvrtc, String> {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let toolkits: Vec<_> = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(variable)
        .chain(["/usr/local/cuda".into()])
        .collect();
    let python = PYTHON_FOLDERS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    first_usable(&candidates(variable("WOOTZ_NVRTC"), &python, &toolkits, driver_major), arch, driver_major)
}

fn first_usable(paths: &[PathBuf], arch: u32, driver_major: u32) -> Result<Nvrtc, String> {
    let mut refusals = String::new();
    for path in paths {
        match open(path, arch, driver_major) {
            Ok(nvrtc) => return Ok(nvrtc),
            Err(reason) if path.parent() != Some(Path::new("")) => refusals += &format!(" ({reason})"),
            Err(_) => {}
        }
    }
    let wheel = match driver_major {
        12 => "nvidia-cuda-nvrtc-cu12".to_owned(),
        major => format!("\"nvidia-cuda-nvrtc=={major}.*\""),
    };
    Err(format!(
        "the GPU needs the NVRTC library, and no usable copy was found{refusals}. Run `pip install {wheel}` or \
         install the CUDA {driver_major} toolkit; outside Python, set WOOTZ_NVRTC to the folder that holds {}",
        file_name(driver_major)
    ))
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn the_setting_comes_first_then_wheels_the_toolkit_and_the_loader() {
        let root = tempfile::tempdir().unwrap();
        let at = |path| root.path().join(path);
        let files = [
            "chosen/libnvrtc.so.12",
            "nvidia/cu13/lib/libnvrtc.so.13",
            "nvidia/cuda_nvrtc/lib/libnvrtc.so.12",
            "toolkit/lib64/libnvrtc.so.13",
        ]
        .map(at);
        for file in &files {
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, "").unwrap();
        }
        let found = |chosen, driver| candidates(Some(chosen), &[at("nvidia")], &[at("toolkit")], driver);
        let all = [&files[..], &["libnvrtc.so.13".into(), "libnvrtc.so.12".into()]].concat();
        assert_eq!(found(at("chosen"), 13), all);
        assert_eq!(found(files[0].clone(), 13), all);
        assert_eq!(found(at("chosen"), 12), [files[0].clone(), files[2].clone(), "libnvrtc.so.12".into()]);
    }

    #[test]
    fn a_library_newer_than_the_driver_or_blind_to_the_card_is_refused() {
        let chosen = env::var_os("WOOTZ_NVRTC").expect("WOOTZ_NVRTC names NVRTC for the tests");
        let paths = &candidates(Some(chosen.into()), &[], &[], 99)[..1];
        let major = first_usable(paths, 80, 99).unwrap().version.0;
        assert!(first_usable(paths, 80, major - 1).err().unwrap().contains("too new"));
        assert!(first_usable(paths, 999, major).err().unwrap().contains("does not know sm_999"));
    }

    #[test]
    fn without_a_library_the_message_names_the_wheel_for_the_driver() {
        let message = |driver| first_usable(&["/nowhere/libnvrtc.so".into()], 80, driver).err().unwrap();
        assert!(message(12).contains("`pip install nvidia-cuda-nvrtc-cu12`"));
        assert!(message(13).contains("`pip install \"nvidia-cuda-nvrtc==13.*\"`"));
        assert!(message(13).contains("/nowhere/libnvrtc.so"));
    }
}
