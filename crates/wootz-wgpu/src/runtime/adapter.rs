//! The machine's adapters, and what each offers.

use wgpu::{Backend, CooperativeScalarType as Scalar, DeviceType, Features};
use wootz_kernel::SetUp;

use super::process::{is_forked, spare_children_the_drivers_exit, watch_for_forks};
use crate::{Cooperative, Gpu};

/// A GPU, or a program that stands in for one.
pub struct Adapter {
    pub(super) index: usize,
    pub(super) inner: wgpu::Adapter,
}

/// Every adapter: discrete GPUs first, and software last. The first call loads the drivers, and a process that is
/// forked after it has no adapters.
pub fn adapters() -> &'static [Adapter] {
    static ALL: SetUp<Vec<Adapter>> = SetUp::new();
    if is_forked() {
        return &[];
    }
    let load = || {
        watch_for_forks();
        let descriptor = wgpu::InstanceDescriptor {
            flags: wgpu::InstanceFlags::empty(),
            ..wgpu::InstanceDescriptor::new_without_display_handle()
        };
        let instance = wgpu::Instance::new(descriptor.with_env());
        let mut all = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        spare_children_the_drivers_exit();
        // Windows lists a GPU once for each API. DirectX has no cooperative matrices, and its compiler may be an old one.
        let vulkan: Vec<_> =
            all.iter().map(wgpu::Adapter::get_info).filter(|info| info.backend == Backend::Vulkan).collect();
        all.retain(|adapter| {
            let info = adapter.get_info();
            info.backend == Backend::Vulkan
                || !vulkan.iter().any(|twin| (twin.vendor, twin.device) == (info.vendor, info.device))
        });
        all.sort_by_key(|adapter| match adapter.get_info().device_type {
            DeviceType::DiscreteGpu => 0,
            DeviceType::Cpu => 2,
            _ => 1,
        });
        all.into_iter().enumerate().map(|(index, inner)| Adapter { index, inner }).collect()
    };
    ALL.get_unless_cut_short(load).map_or(&[], Vec::as_slice)
}

impl Adapter {
    /// Whether it runs on the CPU, as lavapipe and WARP do.
    pub fn is_software(&self) -> bool {
        self.inner.get_info().device_type == DeviceType::Cpu
    }

    /// Vulkan allows less than every planner counts on.
    pub(super) fn meets_least_limits(&self) -> bool {
        let (gpu, limits) = (self.gpu(), self.inner.limits());
        gpu.bindings >= gpu.plain().bindings
            && gpu.workgroup_bytes >= gpu.plain().workgroup_bytes
            && limits.max_compute_invocations_per_workgroup.min(limits.max_compute_workgroup_size_x) >= 256
    }

    /// Those of its features that shaders use.
    pub(super) fn features(&self) -> Features {
        let wanted = Features::SUBGROUP | Features::SHADER_F16 | Features::SHADER_INT64;
        self.inner.features() & (wanted | Features::EXPERIMENTAL_COOPERATIVE_MATRIX)
    }

    pub(super) fn gpu(&self) -> Gpu {
        let (info, features, limits) = (self.inner.get_info(), self.features(), self.inner.limits());
        let sizes = match info.backend {
            // wgpu gives one range for all of Metal, which also runs on AMD's and Intel's GPUs.
            Backend::Metal if info.name.starts_with("Apple M") => [32; 2],
            _ => [info.subgroup_min_size, info.subgroup_max_size].map(|size| size as usize),
        };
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
