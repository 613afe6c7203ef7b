//! The machine's adapters, and what each offers.

use std::sync::OnceLock;

use wgpu::{CooperativeScalarType as Scalar, DeviceType, Features};

use super::process::{is_forked, watch_for_forks};
use crate::{Cooperative, Gpu};

/// A GPU, or a program that stands in for one.
pub struct Adapter {
    pub(super) index: usize,
    pub(super) inner: wgpu::Adapter,
}

/// Every adapter: discrete GPUs first, and software last. The first call loads the drivers.
pub fn adapters() -> &'static [Adapter] {
    static ALL: OnceLock<Vec<Adapter>> = OnceLock::new();
    if is_forked() {
        return &[];
    }
    ALL.get_or_init(|| {
        watch_for_forks();
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        });
        let mut all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        all.sort_by_key(|adapter| match adapter.get_info().device_type {
            DeviceType::DiscreteGpu => 0,
            DeviceType::Cpu => 2,
            _ => 1,
        });
        all.into_iter().enumerate().map(|(index, inner)| Adapter { index, inner }).collect()
    })
}

impl Adapter {
    /// Whether it runs on the CPU, as lavapipe and WARP do.
    pub fn is_software(&self) -> bool {
        self.inner.get_info().device_type == DeviceType::Cpu
    }

    /// Those of its features that shaders use.
    pub(super) fn features(&self) -> Features {
        let wanted = Features::SUBGROUP | Features::SHADER_F16 | Features::SHADER_INT64;
        self.inner.features() & (wanted | Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
    }

    pub(super) fn gpu(&self) -> Gpu {
        let (info, features, limits) = (self.inner.get_info(), self.features(), self.inner.limits());
        let sizes = [info.subgroup_min_size, info.subgroup_max_size].map(|size| size as usize);
        Gpu {
            subgroups: features.contains(Features::SUBGROUP).then_some(sizes),
            has_f16: features.contains(Features::SHADER_F16),
            has_i64: features.contains(Features::SHADER_INT64),
            cooperative: self.cooperative(),
            workgroup_bytes: (limits.max_compute_workgroup_storage_size as usize)
                .min(Gpu::APPLE.workgroup_bytes),
            bindings: (limits.max_storage_buffers_per_shader_stage as usize).min(Gpu::APPLE.bindings),
            binding_bytes: (limits.max_storage_buffer_binding_size as usize & !255)
                .min(Gpu::APPLE.binding_bytes),
            cores: match info.device_type {
                DeviceType::DiscreteGpu => 128,
                DeviceType::Cpu => 4,
                _ => Gpu::APPLE.cores,
            },
        }
    }

    /// A shape that the adapter does not list passes validation, and then gives zeros.
    fn cooperative(&self) -> Option<Cooperative> {
        let needed = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SUBGROUP | Features::SHADER_F16;
        let shapes = self.inner.cooperative_matrix_properties();
        let has = |side: u32, factors: Scalar| {
            shapes.iter().any(|shape| {
                [shape.m_size, shape.n_size, shape.k_size] == [side; 3]
                    && (shape.ab_type, shape.cr_type) == (factors, Scalar::F32)
            })
        };
        let side =
            [16, 8].into_iter().find(|&side| self.features().contains(needed) && has(side, Scalar::F16))?;
        Some(Cooperative { side: side as usize, takes_f32: has(side, Scalar::F32) })
    }
}
