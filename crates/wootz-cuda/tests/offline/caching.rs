//! Processes that share the disk cache. Each is this test program, run again.

use std::os::unix::fs::{PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use wootz_cuda::{Compiler, Program};

/// What stands in the way of a process, if anything. It is set only in those that a test has started.
const HINDRANCE: &str = "WOOTZ_TEST_HINDRANCE";
const NOBODY: u32 = 65534;

fn programs() -> [Program; 2] {
    [1, 2].map(|value| Program {
        name: "store".into(),
        source: format!("extern \"C\" __global__ void store(int* to) {{ *to = {value}; }}"),
    })
}

fn is_root() -> bool {
    // SAFETY: `geteuid` has no conditions.
    unsafe { libc::geteuid() == 0 }
}

fn be_a_process(hindrance: &str) {
    let compiler = Compiler::find(80, 13).unwrap();
    // SAFETY: the calls get valid arguments, and change only this process, which runs no other test.
    unsafe {
        match hindrance {
            // Writes stop part of the way and then fail, as they do on a full disk.
            "full" => {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                assert_eq!(
                    libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 99, rlim_max: 99 }),
                    0
                );
            }
            // Permissions do not hold for root.
            "read-only" if is_root() => assert_eq!(libc::setuid(NOBODY), 0),
            _ => {}
        }
    }
    for program in programs() {
        assert!(compiler.cubin(&program).unwrap() == compiler.compile(&program).unwrap().cubin);
    }
}

fn start(root: &Path, hindrance: &str) -> Child {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["--exact", std::thread::current().name().unwrap()]).stdout(Stdio::piped());
    command.env("WOOTZ_CACHE_DIR", root).env(HINDRANCE, hindrance).spawn().unwrap()
}

fn finish(child: Child) {
    let report = String::from_utf8(child.wait_with_output().unwrap().stdout).unwrap();
    assert!(report.contains("ok. 1 passed"), "{report}");
}

#[test]
fn processes_get_the_right_code_from_a_full_cold_or_read_only_cache() {
    if let Ok(hindrance) = env::var(HINDRANCE) {
        return be_a_process(&hindrance);
    }
    let root = tempfile::tempdir().unwrap();
    let (root, folder) = (root.path(), root.path().join("cuda"));
    let files =
        || -> Vec<PathBuf> { fs::read_dir(&folder).unwrap().map(|entry| entry.unwrap().path()).collect() };
    finish(start(root, "full"));
    assert_eq!(files().len(), 0);

    [(); 8].map(|()| start(root, "none")).into_iter().for_each(finish);
    assert_eq!(files().len(), 2);

    fs::remove_file(&files()[0]).unwrap();
    for path in [root, &folder, &files()[0]] {
        chown(path, is_root().then_some(NOBODY), None).unwrap();
    }
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o500)).unwrap();
    finish(start(root, "read-only"));
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o700)).unwrap();
    assert_eq!(files().len(), 1);
}
