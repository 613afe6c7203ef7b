//! A group of the job's processes, which agree on each exchange before they make it.

use std::collections::HashMap;
use std::ffi::c_int;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use wootz_kernel::{Communicator, ExchangeOp, Result, SetUp, Site, Transfer};

use crate::job::{CHANNEL, FORKED, Job, MESSAGE};
use crate::library::Handle;
use crate::mpi::{IN_PLACE, NO_STATUS};
use crate::nccl::{Channel, Nccl};
use crate::{failure, host, launcher};

/// The group of all processes that the launcher started, or `None` without a launcher. Then no library is opened.
pub fn world() -> Result<Option<Arc<dyn Communicator>>> {
    static WORLD: SetUp<Result<Arc<dyn Communicator>>> = SetUp::new();
    static SIZE: SetUp<Result<Option<usize>>> = SetUp::new();
    let Some(size) = SIZE.get_or_init(launcher::job_size).clone()? else { return Ok(None) };
    let join = || {
        Job::join(size)?;
        Job::with(|job| Group::over(job, job.world))
    };
    WORLD.get_unless_cut_short(join).ok_or_else(|| failure(FORKED))?.clone().map(Some)
}

/// What a member is about to do, in words, padded with zeros.
type Intent = [u8; 64];

fn intent(words: fmt::Arguments) -> Intent {
    use std::io::Write;
    let mut intent = [0; 64];
    (&mut intent[..]).write_fmt(words).expect("the longest op, dtype and count fit");
    intent
}

fn words(intent: &Intent) -> String {
    String::from_utf8_lossy(intent).trim_end_matches('\0').to_owned()
}

/// Its communicators are never freed, as all members would have to do that at the same point.
pub struct Group {
    pub comm: Handle,
    rank: usize,
    /// Each member's rank in the job.
    pub members: Vec<usize>,
    /// By peer, or `None` for all members, and with the GPU of each. A `send` cannot use the channel of all: if it
    /// came first, only two members would be there to make that.
    channels: Mutex<HashMap<Option<usize>, (usize, Channel)>>,
}

impl Group {
    fn over(job: &Job, comm: Handle) -> Result<Arc<dyn Communicator>> {
        let (mpi, own, mut rank, mut size) = (job.mpi, job.rank as u64, 0, 0);
        // SAFETY: the communicator is valid, and there is room for the answers.
        unsafe { mpi.check((mpi.rank)(comm, &mut rank)).and(mpi.check((mpi.size)(comm, &mut size))) }?;
        let mut members = vec![0u64; size as usize];
        let (from, into) = ((&raw const own).cast(), members.as_mut_ptr().cast());
        // SAFETY: there is room for a number from each member.
        mpi.check(unsafe { (mpi.allgather)(from, 1, mpi.uint64, into, 1, mpi.uint64, comm) })?;
        let members = members.into_iter().map(|member| member as usize).collect();
        Ok(Arc::new(Group { comm, rank: rank as usize, members, channels: Mutex::default() }))
    }

    /// Waits until every member means to do the same.
    fn agree(&self, job: &mut Job, intent: Intent) -> Result<()> {
        self.members.iter().for_each(|&member| job.tallies[member].collectives += 1);
        let (mpi, bytes, mut all) = (job.mpi, intent.len() as c_int, vec![intent; self.members.len()]);
        let into = all.as_mut_ptr().cast();
        // SAFETY: there is room for every member's intent, for as long as the request lasts.
        let waited = job.wait_for(|request| unsafe {
            (mpi.iallgather)(IN_PLACE, 0, mpi.byte, into, bytes, mpi.byte, self.comm, request)
        });
        if waited.is_err() {
            all.leak(); // another user of MPI in the process could still advance the request
            return waited;
        }
        let Some(other) = all.iter().position(|other| *other != intent) else { return Ok(()) };
        Err(failure(format!(
            "rank {} is at {}, but rank {other} at {}; all members must evaluate the same ops in the same order",
            self.rank,
            words(&intent),
            words(&all[other]),
        )))
    }

    /// Tells `peer` what is coming. With `meets`, it returns only when `peer` has come to take it.
    fn announce(&self, job: &mut Job, peer: usize, intent: Intent, meets: bool) -> Result<()> {
        job.tallies[self.members[peer]].sent += 1;
        let (mpi, bytes) = (job.mpi, intent.len() as c_int);
        let send = if meets { mpi.issend } else { mpi.isend };
        // SAFETY: the intent outlives the request, unless the peer has left and will never read it.
        job.wait_for(|request| unsafe {
            send(intent.as_ptr(), bytes, mpi.byte, peer as c_int, MESSAGE, self.comm, request)
        })
    }

    /// Waits until `peer` announces what is expected.
    fn expect(&self, job: &mut Job, peer: usize, expected: Intent) -> Result<()> {
        job.tallies[self.members[peer]].received += 1;
        let (mpi, bytes, mut found) = (job.mpi, expected.len() as c_int, expected);
        // SAFETY: `found` outlives the request, unless the peer has left and will never write it.
        job.wait_for(|request| unsafe {
            (mpi.irecv)(found.as_mut_ptr(), bytes, mpi.byte, peer as c_int, MESSAGE, self.comm, request)
        })?;
        if found == expected {
            return Ok(());
        }
        let (rank, expected, found) = (self.rank, words(&expected), words(&found));
        Err(failure(format!("rank {rank} expects {expected} from rank {peer}, which sends {found}")))
    }

    /// The channel to `peer`, or to all members. Those are at the same point, so if it is new, they make it too.
    fn channel(&self, job: &Job, peer: Option<usize>, device: usize) -> Result<Channel> {
        let mut channels = self.channels.lock().unwrap_or_else(PoisonError::into_inner);
        match channels.get(&peer) {
            Some(&(first, channel)) if first == device => return Ok(channel),
            Some((first, _)) => {
                return Err(failure(format!(
                    "this member has used cuda:{first}, and cannot move to cuda:{device}"
                )));
            }
            None => {}
        }
        let (mpi, comm) = (job.mpi, self.comm);
        let (rank, size) =
            peer.map_or((self.rank, self.members.len()), |peer| (usize::from(peer < self.rank), 2));
        let channel = Nccl::open()?.connect(rank, size, |id| {
            let (id, bytes) = (id.as_mut_ptr(), id.len() as c_int);
            // SAFETY: the id has that many bytes.
            mpi.check(unsafe {
                match peer.map(|peer| peer as c_int) {
                    None => (mpi.bcast)(id, bytes, mpi.byte, 0, comm),
                    Some(peer) if rank == 0 => (mpi.send)(id, bytes, mpi.byte, peer, CHANNEL, comm),
                    Some(peer) => (mpi.recv)(id, bytes, mpi.byte, peer, CHANNEL, comm, NO_STATUS),
                }
            })
        })?;
        channels.insert(peer, (device, channel));
        Ok(channel)
    }
}

impl Communicator for Group {
    fn rank(&self) -> usize {
        self.rank
    }

    fn size(&self) -> usize {
        self.members.len()
    }

    fn split(&self, color: i32, key: i32) -> Result<Arc<dyn Communicator>> {
        Job::with(|job| {
            self.agree(job, intent(format_args!("a split")))?;
            let mut comm = Handle::NULL;
            // SAFETY: there is room for the answer.
            job.mpi.check(unsafe { (job.mpi.split)(self.comm, color, key, &mut comm) })?;
            Group::over(job, comm)
        })
    }

    unsafe fn transfer(&self, transfer: Transfer) -> Result<()> {
        let Transfer { op, dtype, count, site, .. } = transfer;
        let (name, peer) = match op {
            ExchangeOp::Send(peer) | ExchangeOp::Recv(peer) => ("a message", Some(peer)),
            _ => (op.name(), None),
        };
        let device = if site == Site::Host { "the CPU" } else { "a GPU" };
        let intent = intent(format_args!("{name} of {count} {dtype} on {device}"));
        Job::with(|job| {
            match op {
                // A GPU would wait for its peer where no farewell can reach it.
                ExchangeOp::Send(peer) => self.announce(job, peer, intent, site != Site::Host),
                ExchangeOp::Recv(peer) => self.expect(job, peer, intent),
                _ => self.agree(job, intent),
            }?;
            // SAFETY: the caller vouches for the memory, and the others are about to do their part.
            unsafe {
                match site {
                    Site::Host => host::transfer(job, self, transfer),
                    Site::Cuda { device, stream } => {
                        self.channel(job, peer, device)?.enqueue(transfer, stream)
                    }
                }
            }
        })
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "rank {} of {}", self.rank, self.members.len())
    }
}
