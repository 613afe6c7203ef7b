//! A fork-join pool in which the caller takes part.
//!
//! Each thread starts on its own contiguous share of the tasks, so it streams through memory and meets the
//! same data in the next kernel; then it helps with the other shares. The caller never waits for a worker
//! that has not started, so one that is asleep or descheduled costs nothing but its help.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU8, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use smallvec::SmallVec;

use super::fork::PerProcess;
use super::placement::{current_core, leave_core};

/// How long a waiting thread keeps its core to itself, before it offers it to others between looks.
const SPIN: Duration = Duration::from_micros(50);
/// How long an idle worker stays awake: enough to bridge the host's work between two kernels.
const PATIENCE: Duration = Duration::from_millis(1);

const IDLE: u8 = 0;
const OFFERED: u8 = 1;
const WORKING: u8 = 2;
const DISMISSED: u8 = 3;

/// The tasks that one thread starts on, in a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

struct Job<'a> {
    body: &'a (dyn Fn(usize, usize) + Sync),
    shares: &'a [Share],
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

impl Job<'_> {
    /// Runs tasks until none is left. It never unwinds.
    fn work(&self, thread: usize) {
        let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
            for share in self.shares[thread..].iter().chain(&self.shares[..thread]) {
                while share.next.load(Relaxed) < share.end {
                    let task = share.next.fetch_add(1, Relaxed);
                    if task < share.end {
                        (self.body)(thread, task);
                    }
                }
            }
        }));
        if let Err(payload) = outcome {
            self.panic.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(payload);
        }
    }
}

#[derive(Default)]
#[repr(align(128))]
struct Mailbox {
    state: AtomicU8,
    /// Points to a live [`Job`] while the state is `OFFERED` or `WORKING`.
    job: AtomicPtr<()>,
    /// The core that the last offer came from.
    caller: AtomicI32,
}

impl Mailbox {
    /// A worker's life.
    fn serve(&self, thread: usize) {
        loop {
            if !wait_until(|| self.state.load(Relaxed) != IDLE, PATIENCE) {
                thread::park();
            }
            leave_core(self.caller.load(Relaxed), thread);
            match self.state.compare_exchange(OFFERED, WORKING, Acquire, Relaxed) {
                Ok(_) => {
                    // SAFETY: the caller keeps the job alive until it sees `IDLE` again.
                    unsafe { &*self.job.load(Relaxed).cast::<Job>() }.work(thread);
                    self.state.store(IDLE, Release);
                }
                Err(DISMISSED) => return,
                Err(_) => {}
            }
        }
    }
}

/// Whether `done` came true within `limit`.
fn wait_until(done: impl Fn() -> bool, limit: Duration) -> bool {
    let mut start = None;
    loop {
        for _ in 0..64 {
            if done() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > limit => return false,
            waited if waited > SPIN => thread::yield_now(),
            _ => {}
        }
    }
}

struct Worker {
    mailbox: Arc<Mailbox>,
    thread: Thread,
}

impl Worker {
    fn spawn(number: usize) -> Option<Worker> {
        let mailbox = Arc::new(Mailbox::default());
        let served = mailbox.clone();
        let handle =
            thread::Builder::new().name(format!("wootz-{number}")).spawn(move || served.serve(number));
        Some(Worker { mailbox, thread: handle.ok()?.thread().clone() })
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        self.mailbox.state.store(DISMISSED, Release);
        self.thread.unpark();
    }
}

/// Threads that start when they are first needed.
#[derive(Default)]
pub struct ThreadPool {
    workers: PerProcess<Mutex<Vec<Worker>>>,
}

impl ThreadPool {
    /// Calls `body(thread, task)` once for each task, and passes on the first panic.
    ///
    /// `thread` is below `threads`, and calls with the same one never overlap. Callers take turns, so
    /// `body` must not use the pool.
    pub fn run(&self, threads: usize, tasks: usize, body: &(dyn Fn(usize, usize) + Sync)) {
        let bound = |thread: usize| tasks / threads * thread + thread.min(tasks % threads);
        let mut shares = SmallVec::<[Share; 16]>::new();
        shares
            .extend((0..threads).map(|thread| Share { next: bound(thread).into(), end: bound(thread + 1) }));
        let job = Job { body, shares: &shares, panic: Mutex::new(None) };

        let mut workers = self.workers.get().lock().unwrap_or_else(PoisonError::into_inner);
        // If the system refuses a thread, the others take its share.
        let hired = (workers.len() + 1..threads).map_while(Worker::spawn);
        workers.extend(hired);
        for worker in workers.iter().take(threads - 1) {
            worker.mailbox.caller.store(current_core(), Relaxed);
            worker.mailbox.job.store((&raw const job).cast_mut().cast(), Relaxed);
            worker.mailbox.state.store(OFFERED, Release);
            worker.thread.unpark();
        }
        job.work(0);
        for Worker { mailbox, .. } in workers.iter().take(threads - 1) {
            if mailbox.state.compare_exchange(OFFERED, IDLE, Acquire, Acquire) == Err(WORKING) {
                wait_until(|| mailbox.state.load(Acquire) == IDLE, Duration::MAX);
            }
        }
        drop(workers);
        if let Some(payload) = job.panic.into_inner().unwrap_or_else(PoisonError::into_inner) {
            panic::resume_unwind(payload);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_task_runs_once_whoever_calls() {
        let pool = ThreadPool::default();
        let check = |threads: usize, tasks: usize| {
            let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
            let busy: Vec<_> = (0..threads).map(|_| Mutex::new(())).collect();
            pool.run(threads, tasks, &|thread, task| {
                let _alone = busy[thread].try_lock().unwrap();
                runs[task].fetch_add(1, Relaxed);
            });
            assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
        };
        thread::scope(|scope| {
            for threads in [1, 2, 5, 20] {
                scope.spawn(move || (0..200).for_each(|tasks| check(threads, tasks)));
            }
        });
    }

    #[test]
    fn parked_workers_wake_and_their_panics_reach_the_caller() {
        let (pool, all_present) = (ThreadPool::default(), Barrier::new(3));
        for culprit in [2, 0, 1] {
            let body = |thread: usize, _| {
                all_present.wait();
                if thread == culprit {
                    panic::resume_unwind(Box::new(thread));
                }
            };
            let payload = panic::catch_unwind(AssertUnwindSafe(|| pool.run(3, 3, &body))).unwrap_err();
            assert_eq!(payload.downcast_ref(), Some(&culprit));
            thread::sleep(10 * PATIENCE);
        }
    }
}
