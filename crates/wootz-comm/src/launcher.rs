//! What a launcher tells a process through its environment.

use wootz_kernel::Result;

use crate::failure;

/// Launchers that are not supported, each with the variable in which it gives the size of the job.
const OTHERS: [(&str, &str); 2] = [("MPICH's mpiexec", "PMI_SIZE"), ("Slurm's srun", "SLURM_STEP_NUM_TASKS")];

fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}

/// This process's number among those that `mpirun` started on this machine.
pub fn local_rank() -> Option<usize> {
    number("OMPI_COMM_WORLD_LOCAL_RANK")
}

/// How many processes `mpirun` started, if it started this one.
pub fn job_size() -> Result<Option<usize>> {
    if let Some(size) = number("OMPI_COMM_WORLD_SIZE") {
        return Ok(Some(size));
    }
    for (launcher, variable) in OTHERS {
        if let Some(size @ 2..) = number(variable) {
            return Err(failure(format!(
                "{variable} says that a launcher such as {launcher} started {size} processes, \
                 but only Open MPI's mpirun is supported"
            )));
        }
    }
    Ok(None)
}
