//! Transfers in the host's memory, by MPI.

use std::ffi::c_int;

use wootz_kernel::{DType, ExchangeOp, Result, Transfer};

use crate::group::Group;
use crate::job::{Job, MESSAGE};
use crate::mpi::IN_PLACE;

/// The most bytes in one call. MPI counts in `int`, and a reduction allocates as much again.
const PIECE: usize = 1 << 26;

/// The start and length of each piece of `bytes`.
fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..bytes).step_by(PIECE).map(move |start| (start, PIECE.min(bytes - start)))
}

/// # Safety
///
/// The transfer's memory is the host's, and the members have agreed on it.
pub unsafe fn transfer(job: &mut Job, group: &Group, transfer: Transfer) -> Result<()> {
    let Transfer { op, dtype, count, input, output, .. } = transfer;
    let (mpi, comm, bytes) = (job.mpi, group.comm, count * dtype.size());
    // What reductions count in.
    let (number, width) = match dtype {
        DType::I32 => (mpi.int32, 4),
        DType::U32 => (mpi.uint32, 4),
        DType::I64 => (mpi.int64, 8),
        DType::U64 => (mpi.uint64, 8),
        DType::F32 | DType::C64 => (mpi.float, 4),
        DType::F64 => (mpi.double, 8),
        _ => (mpi.byte, 1),
    };
    let numbers = |bytes: usize| (bytes / width) as c_int;
    // A call for all members at once wants their parts side by side. Beyond one piece they have a call each.
    let is_small = bytes * group.members.len() <= PIECE;
    let parts = || (0..group.members.len()).flat_map(|rank| pieces(bytes).map(move |piece| (rank, piece)));
    // SAFETY: every piece lies inside its input or output, and every call has ended when this returns.
    unsafe {
        let all_reduce = |operator| {
            pieces(bytes).try_for_each(|(start, length)| {
                mpi.check((mpi.allreduce)(
                    IN_PLACE,
                    output.add(start),
                    numbers(length),
                    number,
                    operator,
                    comm,
                ))
            })
        };
        match op {
            ExchangeOp::AllSum => all_reduce(mpi.sum),
            ExchangeOp::AllMax => all_reduce(mpi.max),
            ExchangeOp::AllMin => all_reduce(mpi.min),
            ExchangeOp::AllGather if is_small => {
                mpi.check((mpi.allgather)(IN_PLACE, 0, number, output, numbers(bytes), number, comm))
            }
            ExchangeOp::AllGather => parts().try_for_each(|(rank, (start, length))| {
                let piece = output.add(rank * bytes + start);
                mpi.check((mpi.bcast)(piece, numbers(length), number, rank as c_int, comm))
            }),
            ExchangeOp::SumScatter if is_small => {
                mpi.check((mpi.reduce_scatter)(input, output, numbers(bytes), number, mpi.sum, comm))
            }
            ExchangeOp::SumScatter => parts().try_for_each(|(rank, (start, length))| {
                let (from, into) = (input.add(rank * bytes + start), output.add(start));
                mpi.check((mpi.reduce)(from, into, numbers(length), number, mpi.sum, rank as c_int, comm))
            }),
            ExchangeOp::Send(peer) => pieces(bytes).try_for_each(|(start, length)| {
                let (from, peer) = (input.add(start), peer as c_int);
                job.wait_for(|request| {
                    (mpi.isend)(from, numbers(length), number, peer, MESSAGE, comm, request)
                })
            }),
            ExchangeOp::Recv(peer) => pieces(bytes).try_for_each(|(start, length)| {
                let (into, peer) = (output.add(start), peer as c_int);
                job.wait_for(|request| {
                    (mpi.irecv)(into, numbers(length), number, peer, MESSAGE, comm, request)
                })
            }),
        }
    }
}
