//! Every plan of the suite's cases, for GPUs that are not here: its shaders fit their limits and translate to Metal
//! and HLSL. Nothing runs, and no adapter is needed.

use std::collections::HashSet;
use std::error::Error;
use std::sync::{LazyLock, Mutex};

use naga::back::{hlsl, msl};
use naga::valid::{Capabilities, ModuleInfo, ValidationFlags, Validator};
use naga::{AddressSpace, Module};
use wootz_conformance::{DType, Trial};
use wootz_kernel::Kernel;
use wootz_wgpu::{Cooperative, Gpu};

const NVIDIA: Gpu =
    Gpu { cooperative: Some(Cooperative { side: 16, takes_f32: false }), cores: 128, ..Gpu::APPLE };

wootz_conformance::suite!(by survey);

fn survey(name: &str, check: fn(&mut Trial)) {
    for gpu in [Gpu::APPLE, Gpu::APPLE.plain(), NVIDIA] {
        Trial::survey(name, gpu.limits(), &|kernel, _| inspect(kernel, &gpu), check);
    }
}

fn inspect(kernel: &Kernel, gpu: &Gpu) {
    /// Each source, with the features that it was allowed.
    static SEEN: LazyLock<Mutex<HashSet<(String, bool)>>> = LazyLock::new(Mutex::default);
    for (index, plan) in gpu.plans(kernel).iter().enumerate() {
        assert!(!plan.starts_with("on the CPU") || may_use_cpu(kernel, gpu), "{plan}: {kernel:?}");
        for source in gpu.shaders(kernel, index).unwrap() {
            // To save time: NVIDIA's other shaders are made of the same files as Apple's.
            if *gpu == NVIDIA && !is_cooperative(&source) {
                continue;
            }
            let is_new = SEEN.lock().unwrap().insert((source.clone(), gpu.has_f16));
            if is_new && let Err(error) = translate(&source, gpu) {
                panic!("{} ({plan}) for {gpu:?}:\n{error}", kernel.name());
            }
        }
    }
}

/// No case is too large, so only `float64` and a want of bindings for index arrays are excuses.
fn may_use_cpu(kernel: &Kernel, gpu: &Gpu) -> bool {
    let is_indexing = matches!(kernel, Kernel::Gather(_) | Kernel::Scatter(_));
    format!("{kernel:?}").contains(&format!("{:?}", DType::F64))
        || is_indexing && kernel.inputs().len() + 3 > gpu.bindings
}

fn translate(source: &str, gpu: &Gpu) -> Result<(), Box<dyn Error>> {
    let module = naga::front::wgsl::parse_str(source).map_err(|error| error.emit_to_string(source))?;
    let mut validator = Validator::new(ValidationFlags::all(), capabilities(gpu));
    let info = validator.validate(&module).map_err(|error| error.emit_to_string(source))?;
    check_limits(&module, &info, gpu)?;

    // Metal has only Apple's cooperative matrices, and HLSL has none.
    if *gpu != NVIDIA {
        let options = msl::Options { lang_version: (3, 0), ..Default::default() };
        msl::write_string(&module, &info, &options, &Default::default())?.1.entry_point_names.remove(0)?;
    }
    if !is_cooperative(source) {
        let shader_model = if gpu.has_f16 { hlsl::ShaderModel::V6_2 } else { hlsl::ShaderModel::V5_1 };
        let options = hlsl::Options { shader_model, ..Default::default() };
        let written =
            hlsl::Writer::new(String::new(), &options, &Default::default()).write(&module, &info, None);
        written?.entry_point_names.remove(0)?;
    }
    Ok(())
}

fn is_cooperative(source: &str) -> bool {
    source.contains("enable wgpu_cooperative_matrix")
}

fn capabilities(gpu: &Gpu) -> Capabilities {
    let mut all = Capabilities::empty();
    all.set(Capabilities::SUBGROUP, gpu.subgroups.is_some());
    all.set(Capabilities::SHADER_FLOAT16, gpu.has_f16);
    all.set(Capabilities::SHADER_INT64, gpu.has_i64);
    all.set(Capabilities::COOPERATIVE_MATRIX, gpu.cooperative.is_some());
    all
}

fn check_limits(module: &Module, info: &ModuleInfo, gpu: &Gpu) -> Result<(), String> {
    let (mut bytes, mut buffers) = (0, 0);
    for (handle, global) in module.global_variables.iter() {
        match global.space {
            AddressSpace::WorkGroup if !info.get_entry_point(0)[handle].is_empty() => {
                bytes += module.types[global.ty].inner.size(module.to_ctx()).next_multiple_of(16) as usize
            }
            AddressSpace::Storage { .. } => buffers += 1,
            _ => {}
        }
    }
    let threads: u32 = module.entry_points[0].workgroup_size.iter().product();
    let fits = bytes <= gpu.workgroup_bytes && buffers <= gpu.bindings && threads <= 256;
    fits.then_some(())
        .ok_or(format!("it needs {bytes} bytes of workgroup memory, {buffers} buffers and {threads} threads"))
}
