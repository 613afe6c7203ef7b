//! Transfers between GPUs, by NCCL 2.7 or later.

use std::ffi::{CStr, c_char, c_int, c_void};

use wootz_kernel::{DType, ExchangeOp, Result, SetUp, Transfer};

use crate::failure;
use crate::library::{Handle, Library, symbols};

/// What the members of a new communicator find each other by.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct UniqueId(pub [u8; 128]);

type Stream = *mut c_void;

symbols! {
    /// The part of NCCL that is used.
    Nccl {
        fn error_string = "ncclGetErrorString"(c_int) -> *const c_char;
        fn unique_id = "ncclGetUniqueId"(*mut UniqueId) -> c_int;
        fn init_rank = "ncclCommInitRank"(*mut Handle, c_int, UniqueId, c_int) -> c_int;
        fn all_reduce = "ncclAllReduce"(*const u8, *mut u8, usize, c_int, c_int, Handle, Stream) -> c_int;
        fn reduce_scatter = "ncclReduceScatter"(*const u8, *mut u8, usize, c_int, c_int, Handle, Stream) -> c_int;
        fn all_gather = "ncclAllGather"(*const u8, *mut u8, usize, c_int, Handle, Stream) -> c_int;
        fn send = "ncclSend"(*const u8, usize, c_int, c_int, Handle, Stream) -> c_int;
        fn recv = "ncclRecv"(*mut u8, usize, c_int, c_int, Handle, Stream) -> c_int;
    }
}

const BYTE: c_int = 1;
const SUM: c_int = 0;
const MAX: c_int = 2;
const MIN: c_int = 3;

/// A communicator: every member of a group, or the two ends of a `send`.
#[derive(Clone, Copy)]
pub struct Channel {
    nccl: &'static Nccl,
    handle: Handle,
    rank: c_int,
}

impl Nccl {
    pub fn open() -> Result<&'static Nccl> {
        static NCCL: SetUp<Result<Nccl>> = SetUp::new();
        let open = || Nccl::find(&Library::open("NCCL", "WOOTZ_NCCL", "libnccl.so.2")?);
        NCCL.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Connects the current GPU to those of `size - 1` other processes. `share` copies rank 0's bytes to all.
    pub fn connect(
        &'static self,
        rank: usize,
        size: usize,
        share: impl FnOnce(&mut [u8]) -> Result<()>,
    ) -> Result<Channel> {
        let (mut id, mut handle, rank) = (UniqueId([0; 128]), Handle::NULL, rank as c_int);
        if rank == 0 {
            // SAFETY: `id` has room for the answer.
            self.check("start", unsafe { (self.unique_id)(&mut id) })?;
        }
        share(&mut id.0)?;
        // SAFETY: `handle` has room for the answer.
        let status = unsafe { (self.init_rank)(&mut handle, size as c_int, id, rank) };
        self.check("connect the members, each of which needs a GPU of its own", status)?;
        Ok(Channel { nccl: self, handle, rank })
    }

    fn check(&self, task: &str, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        // SAFETY: NCCL has a static string for any status.
        let text = unsafe { CStr::from_ptr((self.error_string)(status)) }.to_string_lossy();
        Err(failure(format!("NCCL could not {task}: {text}")))
    }
}

impl Channel {
    /// # Safety
    ///
    /// The transfer's memory and `stream` belong to this channel's GPU, and the other members do their part.
    pub unsafe fn enqueue(self, transfer: Transfer, stream: Stream) -> Result<()> {
        let (Channel { nccl, handle, rank }, Transfer { op, dtype, count, input, output, .. }) =
            (self, transfer);
        let (bytes, other_end) = (count * dtype.size(), 1 - rank);
        let reduce = |function: unsafe extern "C" fn(_, _, _, _, _, _, _) -> c_int, operator| {
            let (number, count) = match dtype {
                DType::I32 => (2, count),
                DType::U32 => (3, count),
                DType::I64 => (4, count),
                DType::U64 => (5, count),
                DType::F32 => (7, count),
                DType::C64 => (7, 2 * count),
                DType::F64 => (8, count),
                _ => unreachable!("narrow dtypes are widened first"),
            };
            // SAFETY: the caller's promise. An exchange overlaps its input and output only as NCCL allows.
            unsafe { function(input, output, count, number, operator, handle, stream) }
        };
        // SAFETY: as above.
        let status = unsafe {
            match op {
                ExchangeOp::AllSum => reduce(nccl.all_reduce, SUM),
                ExchangeOp::AllMax => reduce(nccl.all_reduce, MAX),
                ExchangeOp::AllMin => reduce(nccl.all_reduce, MIN),
                ExchangeOp::SumScatter => reduce(nccl.reduce_scatter, SUM),
                ExchangeOp::AllGather => (nccl.all_gather)(input, output, bytes, BYTE, handle, stream),
                ExchangeOp::Send(_) => (nccl.send)(input, bytes, BYTE, other_end, handle, stream),
                ExchangeOp::Recv(_) => (nccl.recv)(output, bytes, BYTE, other_end, handle, stream),
            }
        };
        nccl.check(op.name(), status)
    }
}
