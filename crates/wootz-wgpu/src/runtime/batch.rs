//! Commands that wait to be submitted together, since a submission costs as much as a dozen dispatches.
//!
//! Everything reaches the device through its one batch, so the order of commands is the order of taking the lock.

use std::collections::VecDeque;
use std::sync::Arc;

use wgpu::{BufferUsages, SubmissionIndex};
use wootz_kernel::Result;

use super::device::Device;
use super::pipelines::Pipeline;
use super::process::finish_before_exit;
use super::reports::Reports;
use super::script::Dispatch;

/// An idle device waits until a batch is full. So the first is short, and each next one twice as long, up to a limit.
const FIRST_COMMANDS: usize = 8;
const MOST_COMMANDS: usize = 64;
/// A batch that has copied this much is full too, which bounds the memory for staging.
pub const MOST_COPIED: usize = 32 << 20;
/// The host runs no further ahead, as a submission keeps all its buffers alive and cannot be interrupted.
const MOST_IN_FLIGHT: usize = 4;
const ARGS_BYTES: usize = 64 << 10;

/// A copy of whole words from a place in one buffer to a place in another.
pub struct Transfer {
    pub from: (wgpu::Buffer, usize),
    pub to: (wgpu::Buffer, usize),
    pub bytes: usize,
}

enum Command {
    Dispatch { pipeline: Arc<Pipeline>, bindings: wgpu::BindGroup, args_start: u32, groups: [u32; 2] },
    Copy(Transfer),
}

pub struct Batch {
    device: Arc<Device>,
    commands: Vec<Command>,
    /// How many fill this batch.
    room: usize,
    copied: usize,
    args: Vec<u8>,
    /// One buffer serves every batch, as the queue orders each write after the submissions before it.
    args_buffer: wgpu::Buffer,
    pub reports: Reports,
    in_flight: VecDeque<SubmissionIndex>,
    binding_bytes: u64,
}

impl Batch {
    pub fn new(device: Arc<Device>, binding_bytes: usize) -> Result<Batch> {
        let args_buffer = device.needed_buffer(ARGS_BYTES, BufferUsages::UNIFORM | BufferUsages::COPY_DST)?;
        let ((commands, copied, args, reports, in_flight), binding_bytes) =
            (Default::default(), binding_bytes as u64);
        Ok(Batch {
            device,
            commands,
            room: FIRST_COMMANDS,
            copied,
            args,
            args_buffer,
            reports,
            in_flight,
            binding_bytes,
        })
    }

    /// `buffers` are those of its script.
    pub fn dispatch(&mut self, dispatch: &Dispatch, buffers: &[wgpu::Buffer]) -> Result<()> {
        self.make_room(dispatch.args_bytes())?;
        let start = self.args.len();
        self.args.extend_from_slice(bytemuck::cast_slice(&dispatch.args));
        self.args.resize(start + dispatch.args_bytes(), 0);
        let Device { inner, bindings, .. } = &*self.device;
        let bindings = bindings.get(inner, dispatch, (&self.args_buffer, buffers), self.binding_bytes);
        let (pipeline, groups) = (dispatch.pipeline.clone(), dispatch.groups);
        self.commands.push(Command::Dispatch { pipeline, bindings, args_start: start as u32, groups });
        self.device.health()
    }

    pub fn copy(&mut self, transfer: Transfer) -> Result<()> {
        self.make_room(0)?;
        self.copied += transfer.bytes;
        self.commands.push(Command::Copy(transfer));
        Ok(())
    }

    /// It comes before a command is added, so that a command whose caller saw an error never runs.
    fn make_room(&mut self, args: usize) -> Result<()> {
        let is_full = self.commands.len() >= self.room
            || self.copied >= MOST_COPIED
            || self.args.len() + args > ARGS_BYTES;
        if is_full { self.submit() } else { Ok(()) }
    }

    /// Submits the batch for a caller who will wait for it, and so leave the device idle. It gives the latest submission.
    pub fn submit_last(&mut self) -> Result<Option<SubmissionIndex>> {
        self.submit()?;
        self.room = FIRST_COMMANDS;
        Ok(self.in_flight.back().cloned())
    }

    /// If memory runs out, the batch stays as it was.
    pub fn submit(&mut self) -> Result<()> {
        let device = &*self.device;
        if self.commands.is_empty() && self.reports.is_empty() {
            return device.health();
        }
        if self.in_flight.len() == MOST_IN_FLIGHT {
            device.wait(self.in_flight.pop_front(), None)?;
        }
        let staging = self.reports.staging(device)?;

        device.queue.write_buffer(&self.args_buffer, 0, &self.args);
        let mut encoder = device.inner.create_command_encoder(&Default::default());
        let is_dispatch = |command: &Command| matches!(command, Command::Dispatch { .. });
        for run in self.commands.chunk_by(|first, second| is_dispatch(first) && is_dispatch(second)) {
            encode(&mut encoder, run);
        }
        staging.into_iter().for_each(|staging| self.reports.send(&mut encoder, staging));
        self.commands.clear();
        self.args.clear();
        (self.copied, self.room) = (0, (2 * self.room).min(MOST_COMMANDS));
        finish_before_exit(&self.device);
        self.in_flight.push_back(device.submit(encoder)?);
        Ok(())
    }
}

/// Encodes one copy, or a run of dispatches, which share a pass.
fn encode(encoder: &mut wgpu::CommandEncoder, run: &[Command]) {
    if let [Command::Copy(Transfer { from, to, bytes })] = run {
        return encoder.copy_buffer_to_buffer(&from.0, from.1 as u64, &to.0, to.1 as u64, *bytes as u64);
    }
    let mut pass = encoder.begin_compute_pass(&Default::default());
    for command in run {
        if let Command::Dispatch { pipeline, bindings, args_start, groups: [across, down] } = command {
            pass.set_pipeline(&pipeline.inner);
            pass.set_bind_group(0, bindings, &[*args_start]);
            pass.dispatch_workgroups(*across, *down, 1);
        }
    }
}
