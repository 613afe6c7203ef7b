//! Copies between the host and the device, a piece at a time so that staging memory stays small.
//!
//! The staging buffers are our own: if `Queue::write_buffer` finds no memory for one, wgpu gives the device up.

use std::sync::mpsc;

use wootz_kernel::Result;

use super::Shared;
use super::batch::{MOST_COPIED, Transfer};
use super::device::{DOWNLOAD, UPLOAD};

/// Copies move whole words. Buffers are larger than asked for, so the word around any byte is there.
pub const WORD: usize = wgpu::COPY_BUFFER_ALIGNMENT as usize;

impl Shared {
    /// Fills `buffer` from byte `start`, a multiple of [`WORD`], after the commands so far.
    pub fn write(&self, buffer: &wgpu::Buffer, start: usize, contents: &[u8]) -> Result<()> {
        let device = &self.device;
        for (piece, start) in contents.chunks(MOST_COPIED).zip((start..).step_by(MOST_COPIED)) {
            let bytes = piece.len().next_multiple_of(WORD);
            let staging = self.persistently(|| device.needed_buffer(bytes, UPLOAD))?;
            let mut view = staging.get_mapped_range_mut(..).map_err(|error| device.failure(error))?;
            view.slice(..piece.len()).copy_from_slice(piece);
            drop(view);
            staging.unmap();
            self.batch()?.copy(Transfer { from: (staging, 0), to: (buffer.clone(), start), bytes })?;
        }
        Ok(())
    }

    /// Fills `into` from byte `start` of `buffer`, after the commands so far.
    pub fn read(&self, buffer: &wgpu::Buffer, start: usize, into: &mut [u8]) -> Result<()> {
        let device = &self.device;
        for (piece, start) in into.chunks_mut(MOST_COPIED).zip((start..).step_by(MOST_COPIED)) {
            let skipped = start % WORD;
            let bytes = (skipped + piece.len()).next_multiple_of(WORD);
            let staging = self.persistently(|| device.needed_buffer(bytes, DOWNLOAD))?;
            let (from, to) = ((buffer.clone(), start - skipped), (staging.clone(), 0));
            self.batch()?.copy(Transfer { from, to, bytes })?;
            self.batch()?.submit_last()?;

            let (sender, receiver) = mpsc::channel();
            staging.map_async(wgpu::MapMode::Read, .., move |mapped| drop(sender.send(mapped)));
            device.wait(None, None)?;
            // Another thread may be the one that runs the callback.
            receiver.recv().map_err(|error| device.failure(error))?.map_err(|error| device.failure(error))?;
            let view = staging.get_mapped_range(..).map_err(|error| device.failure(error))?;
            piece.copy_from_slice(&view[skipped..skipped + piece.len()]);
        }
        Ok(())
    }
}
