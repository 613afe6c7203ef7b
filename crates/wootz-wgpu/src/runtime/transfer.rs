//! Copies between the host and the device, a piece at a time so that staging memory stays small.

use std::sync::mpsc;

use wgpu::BufferUsages;
use wootz_kernel::Result;

use super::Shared;

const PIECE: usize = 32 << 20;
/// Copies move whole words. Buffers are larger than asked for, so the word around any byte is there.
const WORD: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

impl Shared {
    /// Fills the start of `buffer`, after the dispatches so far.
    pub fn write(&self, buffer: &wgpu::Buffer, bytes: &[u8]) -> Result<()> {
        // The queue runs a write before its next submission, and held dispatches may still use a recycled buffer.
        self.flush()?;
        for (piece, start) in bytes.chunks(PIECE).zip((0..).step_by(PIECE)) {
            let (words, rest) = piece.split_at(piece.len() / WORD * WORD);
            self.device.queue.write_buffer(buffer, start, words);
            if !rest.is_empty() {
                let last: [u8; WORD] = std::array::from_fn(|at| rest.get(at).copied().unwrap_or(0));
                self.device.queue.write_buffer(buffer, start + words.len() as u64, &last);
            }
            if piece.len() > PIECE / 32 {
                self.device.queue.submit([]);
                self.device.wait(None)?;
            }
        }
        self.device.health()
    }

    /// Fills `into` from byte `start` of `buffer`, after the dispatches so far.
    pub fn read(&self, buffer: &wgpu::Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let device = &self.device;
        self.flush()?;
        for (piece, start) in into.chunks_mut(PIECE).zip((start..).step_by(PIECE)) {
            let skipped = start % WORD;
            let bytes = (skipped + piece.len()).next_multiple_of(WORD);
            let staging = device.needed_buffer(bytes, BufferUsages::MAP_READ | BufferUsages::COPY_DST)?;
            let mut encoder = device.inner.create_command_encoder(&Default::default());
            encoder.copy_buffer_to_buffer(buffer, (start - skipped) as u64, &staging, 0, bytes as u64);
            let (sender, receiver) = mpsc::channel();
            encoder.map_buffer_on_submit(&staging, wgpu::MapMode::Read, .., move |mapped| {
                drop(sender.send(mapped))
            });
            device.queue.submit([encoder.finish()]);
            device.wait(None)?;
            receiver.recv().map_err(|error| device.failure(error))?.map_err(|error| device.failure(error))?;
            let view = staging.get_mapped_range(..).map_err(|error| device.failure(error))?;
            piece.copy_from_slice(&view[skipped..skipped + piece.len()]);
        }
        Ok(())
    }
}
