//! This process's place in the job: taking turns with MPI, waiting for other members, and leaving.
//!
//! `mpirun` ends the job when a process is killed. One that exits, whatever its status, first says *farewell* to
//! every other, with the number of exchanges that it has had with that one. A member that waits in an exchange beyond
//! that number knows that it would wait for ever.

use std::collections::BTreeMap;
use std::ffi::c_int;
use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};
use std::{process, thread};

use wootz_kernel::{Error, Result};

use crate::failure;
use crate::library::Handle;
use crate::mpi::{ANY_SOURCE, Mpi, NO_STATUS};

/// MPI's tags.
pub const MESSAGE: c_int = 0;
pub const CHANNEL: c_int = 1;
const FAREWELL: c_int = 2;

/// A wait spins for this long, and then naps, so that a member which is early leaves its core to the others.
const SPIN: Duration = Duration::from_millis(1);
const NAP: Duration = Duration::from_micros(50);

/// The exchanges that one process has begun with another.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Tally {
    pub collectives: u64,
    pub sent: u64,
    pub received: u64,
}

#[derive(Default)]
#[repr(C)]
struct Farewell {
    from: u64,
    tally: Tally,
}

/// A reference to it proves that no other thread is calling MPI or NCCL.
pub struct Job {
    pub mpi: &'static Mpi,
    pub world: Handle,
    pub rank: usize,
    /// For each process of the job.
    pub tallies: Vec<Tally>,
    /// The tallies of those that have left.
    farewells: BTreeMap<usize, Tally>,
    started_mpi: bool,
    /// After a failure, requests may be under way on freed memory, so MPI is never called again.
    failure: Option<Error>,
}

pub const FORKED: &str = "a forked process is not a member of its parent's groups";

/// The job, and the process that joined it.
static JOB: OnceLock<(Mutex<Job>, u32)> = OnceLock::new();

impl Job {
    /// Joins a job of `size` processes. Call it once.
    pub fn join(size: usize) -> Result<()> {
        let mpi = Mpi::open()?;
        let (started_mpi, world) = mpi.start()?;
        let (mut rank, mut found) = (0, 0);
        // SAFETY: the communicator is valid, and there is room for the answers.
        unsafe { mpi.check((mpi.rank)(world, &mut rank)).and(mpi.check((mpi.size)(world, &mut found))) }?;
        if found as usize != size {
            let reason = format!("mpirun started {size} processes, but this MPI library sees {found}");
            return Err(failure(reason));
        }
        let (rank, tallies, farewells) = (rank as usize, vec![Tally::default(); size], BTreeMap::new());
        let job = Job { mpi, world, rank, tallies, farewells, started_mpi, failure: None };
        JOB.get_or_init(|| (Mutex::new(job), process::id()));
        // SAFETY: the handler is a plain function.
        unsafe { libc::atexit(leave) };
        Ok(())
    }

    /// Runs `work` while no other thread communicates. If it fails, so does all later work.
    pub fn with<T>(work: impl FnOnce(&mut Job) -> Result<T>) -> Result<T> {
        let (job, process) = JOB.get().expect("a group exists only in a job");
        if *process != process::id() {
            return Err(failure(FORKED));
        }
        let mut job = job.lock().map_err(|_| failure("an earlier exchange panicked"))?;
        if let Some(error) = &job.failure {
            return Err(error.clone());
        }
        work(&mut job).inspect_err(|error| job.failure = Some(error.clone()))
    }

    /// Waits for the request that `begin` makes, unless a member that it needs has left.
    pub fn wait_for(&mut self, begin: impl FnOnce(*mut Handle) -> c_int) -> Result<()> {
        let (mpi, start, mut request, mut is_done) = (self.mpi, Instant::now(), Handle::NULL, 0);
        mpi.check(begin(&mut request))?;
        loop {
            // SAFETY: the request is under way.
            mpi.check(unsafe { (mpi.test)(&mut request, &mut is_done, NO_STATUS) })?;
            if is_done != 0 {
                return Ok(());
            } else if start.elapsed() > SPIN {
                self.read_farewells()?;
                self.check_attendance()?;
                thread::sleep(NAP);
            }
        }
    }

    fn check_attendance(&self) -> Result<()> {
        for (&other, theirs) in &self.farewells {
            let ours = self.tallies[other];
            if ours.collectives > theirs.collectives
                || ours.sent > theirs.received
                || ours.received > theirs.sent
            {
                let rank = self.rank;
                return Err(failure(format!("process {other} has ended, while process {rank} waits for it")));
            }
        }
        Ok(())
    }

    fn read_farewells(&mut self) -> Result<()> {
        let (mpi, world, bytes) = (self.mpi, self.world, size_of::<Farewell>() as c_int);
        loop {
            let (mut has_come, mut farewell) = (0, Farewell::default());
            // SAFETY: there is room for the answer.
            mpi.check(unsafe { (mpi.iprobe)(ANY_SOURCE, FAREWELL, world, &mut has_come, NO_STATUS) })?;
            if has_come == 0 {
                return Ok(());
            }
            let into = (&raw mut farewell).cast();
            // SAFETY: there is room for the message, and any bits are valid.
            mpi.check(unsafe { (mpi.recv)(into, bytes, mpi.byte, ANY_SOURCE, FAREWELL, world, NO_STATUS) })?;
            self.farewells.insert(farewell.from as usize, farewell.tally);
        }
    }

    fn part(&mut self) -> Result<()> {
        let (mpi, world, bytes, mut has_ended) = (self.mpi, self.world, size_of::<Farewell>() as c_int, 0);
        // SAFETY: this may be asked at any time.
        mpi.check(unsafe { (mpi.finalized)(&mut has_ended) })?;
        if has_ended != 0 {
            return Ok(());
        }
        for (other, &tally) in self.tallies.iter().enumerate().filter(|&(other, _)| other != self.rank) {
            let (farewell, other) = (Farewell { from: self.rank as u64, tally }, other as c_int);
            // SAFETY: the message has that many bytes.
            mpi.check(unsafe {
                (mpi.send)((&raw const farewell).cast(), bytes, mpi.byte, other, FAREWELL, world)
            })?;
        }
        while self.farewells.len() + 1 < self.tallies.len() {
            thread::sleep(SPIN);
            self.read_farewells()?;
        }
        // SAFETY: nothing is under way, and no call follows.
        if self.started_mpi { mpi.check(unsafe { (mpi.finalize)() }) } else { Ok(()) }
    }
}

/// After a failure, or while another thread is in an exchange, MPI is left running: `mpirun` then ends the job.
extern "C" fn leave() {
    if let Some((job, process)) = JOB.get()
        && *process == process::id()
        && let Ok(mut job) = job.try_lock()
        && job.failure.is_none()
    {
        job.failure = Some(job.part().err().unwrap_or_else(|| failure("the process is exiting")));
    }
}
