//! Compiled shaders. Drivers keep their own cache on disk.

use std::sync::{Arc, PoisonError, RwLock};

use wgpu::{BindGroupLayoutEntry, BindingType, BufferBindingType, ErrorFilter, ShaderRuntimeChecks};
use wootz_kernel::Result;

use super::device::Device;
use crate::shader::{Shader, Variant};

pub struct Pipeline {
    pub inner: wgpu::ComputePipeline,
    pub layout: wgpu::BindGroupLayout,
    /// The operands that have a binding of their own.
    pub operands: Vec<usize>,
}

#[derive(Default)]
pub struct Pipelines(RwLock<foldhash::HashMap<Variant, Arc<Pipeline>>>);

impl Pipelines {
    /// Compiles a variant the first time. No lock is held meanwhile, so two threads may both do so.
    pub fn get(&self, device: &Device, shader: &Shader) -> Result<Arc<Pipeline>> {
        if let Some(pipeline) = self.0.read().unwrap_or_else(PoisonError::into_inner).get(&shader.variant) {
            return Ok(pipeline.clone());
        }
        let pipeline = Arc::new(compile(device, shader)?);
        self.0
            .write()
            .unwrap_or_else(PoisonError::into_inner)
            .insert(shader.variant.clone(), pipeline.clone());
        Ok(pipeline)
    }
}

fn compile(device: &Device, shader: &Shader) -> Result<Pipeline> {
    let name = shader.variant.name;
    let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
        .map(|filter| device.inner.push_error_scope(filter));
    let source = wgpu::ShaderSource::Wgsl(shader.source().into());
    // Counting the turns of every loop keeps drivers from unrolling it.
    let checks = ShaderRuntimeChecks { force_loop_bounding: false, ..ShaderRuntimeChecks::checked() };
    // SAFETY: every loop in `kernels/` ends, and all other checks stay on.
    let module = unsafe {
        device
            .inner
            .create_shader_module_trusted(wgpu::ShaderModuleDescriptor { label: Some(name), source }, checks)
    };

    let entry = |binding: usize, ty| BindGroupLayoutEntry {
        binding: binding as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: BindingType::Buffer {
            ty,
            has_dynamic_offset: ty == BufferBindingType::Uniform,
            min_binding_size: None,
        },
        count: None,
    };
    let own = shader.variant.operands.iter().enumerate().filter(|(_, operand)| operand.shares.is_none());
    let operands = own.clone().map(|(index, _)| index).collect();
    let entries: Vec<_> = own
        .map(|(index, operand)| {
            entry(index + 1, BufferBindingType::Storage { read_only: !operand.is_writable })
        })
        .chain([entry(0, BufferBindingType::Uniform)])
        .collect();
    let layout = device
        .inner
        .create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let layouts = wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&layout)],
        immediate_size: 0,
    };
    let inner = device.inner.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: Some(&device.inner.create_pipeline_layout(&layouts)),
        module: &module,
        entry_point: None,
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });

    let errors: Vec<_> =
        scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
    let Some(error) = errors.first() else {
        return device.health().map(|()| Pipeline { inner, layout, operands });
    };
    let messages = pollster::block_on(module.get_compilation_info()).messages;
    let details: String = messages.iter().map(|message| format!("\n{}", message.message)).collect();
    Err(device.failure(format!("cannot compile the shader {name}: {error}{details}")))
}
