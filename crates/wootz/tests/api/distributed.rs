//! Jobs of two processes, each of which is this program. The ops themselves are tested from Python.

use std::process::{Command, Output};

use wootz::distributed::{self, Group};
use wootz::nn::Linear;
use wootz::{Array, DType, Device, Result, Tree, grad, ones, random};

/// Runs the ignored test `member` in a job. `None` if there is no launcher here, which CI does not allow.
fn job(member: &str) -> Option<(bool, String)> {
    let options = "--allow-run-as-root --oversubscribe --mca btl self,vader --timeout 60 -n 2";
    let mut mpirun = Command::new("mpirun");
    mpirun.args(options.split(' ')).arg(std::env::current_exe().unwrap());
    match mpirun.args(["--ignored", "--nocapture", "--exact", &format!("distributed::{member}")]).output() {
        Ok(Output { status, stdout, stderr }) => {
            Some((status.success(), String::from_utf8_lossy(&[stdout, stderr].concat()).into_owned()))
        }
        Err(error) => {
            assert!(std::env::var_os("CI").is_none(), "mpirun: {error}");
            eprintln!("skipped: it needs Debian's openmpi-bin");
            None
        }
    }
}

fn world() -> Result<Group> {
    Device::Cpu.make_default()?;
    distributed::init()
}

#[test]
fn two_halves_of_a_batch_give_the_gradient_of_the_whole() {
    let Some((passed, output)) = job("member_that_averages") else { return };
    assert!(passed && output.matches("1 passed").count() == 2, "{output}");
}

#[test]
#[ignore = "a member of a job"]
fn member_that_averages() -> Result<()> {
    let world = world()?;
    random::seed(0)?;
    let (layer, batch) = (Linear::new(5, 3, true)?, random::normal(0, 1, &[8, 5], DType::F32, None)?);
    let slopes = |x: &Array| grad(|layer: &Linear| layer.forward(x)?.tanh()?.mean(..))(&layer);
    let averaged = world.average_gradients(&slopes(&batch.split(world.size(), 0)?[world.rank()])?)?;
    for (got, want) in averaged.arrays().iter().zip(slopes(&batch)?.arrays()) {
        assert!(got.allclose(&want, 1e-5, 1e-7, false)?.item::<bool>()?, "{got} is not {want}");
    }
    Ok(())
}

#[test]
fn a_panic_ends_the_job() {
    let Some((passed, output)) = job("member_that_panics") else { return };
    assert!(!passed && output.contains("process 1 has ended, while process 0 waits for it"), "{output}");
}

#[test]
#[ignore = "a member of a job"]
fn member_that_panics() -> Result<()> {
    let world = world()?;
    assert_eq!(world.rank(), 0);
    world.all_sum(&ones(&[3], DType::F32)?)?.eval()
}
