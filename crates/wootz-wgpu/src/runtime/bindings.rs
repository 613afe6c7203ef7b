//! Bind groups, which take longer to make than a dispatch takes to encode. A loop gets the same buffers from the pool
//! again and again, so they are kept.

use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use wgpu::{BindGroup, BindGroupEntry, BindingResource, BufferBinding};

use super::script::Dispatch;

const MOST_KEPT: usize = 1 << 12;

/// By the address of a pipeline, which is never freed, and its operands' buffers.
type Groups = foldhash::HashMap<(usize, Vec<wgpu::Buffer>), BindGroup>;

#[derive(Default)]
pub struct Bindings(Mutex<Groups>);

impl Bindings {
    /// Binds the start of `args`, and the operands among `buffers` up to `most_bytes` of each.
    pub fn get(
        &self,
        device: &wgpu::Device,
        dispatch: &Dispatch,
        (args, buffers): (&wgpu::Buffer, &[wgpu::Buffer]),
        most_bytes: u64,
    ) -> BindGroup {
        let Dispatch { pipeline, .. } = dispatch;
        let operands = dispatch.buffers.iter().map(|&buffer| buffers[buffer].clone()).collect();
        let mut groups = self.groups();
        if groups.len() == MOST_KEPT {
            groups.clear();
        }
        let group =
            groups.entry((Arc::as_ptr(pipeline).addr(), operands)).or_insert_with_key(|(_, operands)| {
                let entry = |binding: usize, buffer, size: u64| BindGroupEntry {
                    binding: binding as u32,
                    resource: BindingResource::Buffer(BufferBinding {
                        buffer,
                        offset: 0,
                        size: NonZero::new(size),
                    }),
                };
                let bound = pipeline.operands.iter().zip(operands);
                let entries: Vec<_> = bound
                    .map(|(operand, buffer)| entry(operand + 1, buffer, buffer.size().min(most_bytes)))
                    .chain([entry(0, args, dispatch.args_bytes() as u64)])
                    .collect();
                let layout = &pipeline.layout;
                device.create_bind_group(&wgpu::BindGroupDescriptor {
                    label: None,
                    layout,
                    entries: &entries,
                })
            });
        group.clone()
    }

    /// Call it when a buffer is given up, as a group would keep that alive.
    pub fn clear(&self) {
        self.groups().clear();
    }

    fn groups(&self) -> MutexGuard<'_, Groups> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
