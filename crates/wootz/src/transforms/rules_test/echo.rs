//! A group of two in one process, on which the rules of exchanges can be tested like any others.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use wootz_kernel::{Communicator, ExchangeOp, Transfer};

use crate::Result;
use crate::distributed::Group;

/// The other member adds nothing to a reduction, gives zeros to a gather, and sends back whatever it is sent.
pub(super) fn pair() -> Group {
    Group(Some(Arc::new(Echo::default())))
}

#[derive(Debug, Default)]
struct Echo(Mutex<VecDeque<Vec<u8>>>);

impl Communicator for Echo {
    fn rank(&self) -> usize {
        0
    }

    fn size(&self) -> usize {
        2
    }

    fn split(&self, _: i32, _: i32) -> Result<Arc<dyn Communicator>> {
        unreachable!("no rule splits a group")
    }

    unsafe fn transfer(&self, Transfer { op, dtype, count, input, output, .. }: Transfer) -> Result<()> {
        let (bytes, mut messages) = (count * dtype.size(), self.0.lock().unwrap());
        // SAFETY: the rules are tested on the CPU, and each copy keeps to the parts that the op has.
        unsafe {
            match op {
                ExchangeOp::AllSum | ExchangeOp::AllMax | ExchangeOp::AllMin => {}
                ExchangeOp::AllGather => output.add(bytes).write_bytes(0, bytes),
                ExchangeOp::SumScatter => output.copy_from(input, bytes),
                ExchangeOp::Send(_) => messages.push_back(std::slice::from_raw_parts(input, bytes).to_vec()),
                ExchangeOp::Recv(_) => {
                    output.copy_from(messages.pop_front().unwrap()[..bytes].as_ptr(), bytes)
                }
            }
        }
        Ok(())
    }
}
