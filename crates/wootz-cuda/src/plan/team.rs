//! Threads that share a job.

use crate::launch::Args;

/// The `Team` of team.cuh. Both numbers are powers of two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Team {
    pub size: usize,
    pub spacing: usize,
}

impl Team {
    /// Neighbouring threads.
    pub fn adjacent(size: usize) -> Team {
        Team { size, spacing: 1 }
    }

    /// How many blocks of `threads` it takes to give each job a team.
    pub fn blocks(self, jobs: usize, threads: usize) -> usize {
        jobs.div_ceil(threads / self.size)
    }

    pub fn write(self, args: &mut Args) {
        args.align(8).narrow(self.size.ilog2() as usize).narrow(self.spacing.ilog2() as usize);
    }
}
