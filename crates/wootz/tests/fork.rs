//! A fork while another thread sets a device up. That happens once in a process, so the test starts its own.
#![cfg(unix)]

use std::process::Command;
use std::time::Duration;
use std::{env, io, thread};

use wootz::{DType, Device, Result, arange};

/// Setting up the CPU reports this on standard error, so whoever locks that stops it half way.
const BAD_SETTING: (&str, &str) = ("WOOTZ_THREADS", "none");

fn computes() -> bool {
    let sum = || -> Result<Vec<i32>> { arange(0, 5, 1, DType::I32)?.sum(0)?.to_vec() };
    sum() == Ok(vec![10])
}

#[test]
fn a_child_computes_though_its_parent_was_setting_up_the_cpu() {
    if env::var(BAD_SETTING.0).as_deref() != Ok(BAD_SETTING.1) {
        let mut again = Command::new(env::current_exe().unwrap());
        let output = again.arg("--nocapture").envs([BAD_SETTING, ("WOOTZ_DEVICE", "cpu")]).output().unwrap();
        return assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
    let (stderr, mut status) = (io::stderr().lock(), -1);
    let setting_up = thread::spawn(|| Device::Cpu.description());
    thread::sleep(Duration::from_millis(200));
    assert!(!setting_up.is_finished(), "nothing has stopped the set-up");
    // SAFETY: the child only computes and leaves; the alarm ends it if it hangs.
    unsafe {
        let child = libc::fork();
        if child == 0 {
            libc::alarm(20);
            libc::_exit(i32::from(!std::panic::catch_unwind(computes).unwrap_or(false)));
        }
        libc::waitpid(child, &mut status, 0);
    }
    drop(stderr);
    assert_eq!(status, 0, "the child hung or failed");
    assert!(setting_up.join().unwrap().is_ok() && computes());
}
