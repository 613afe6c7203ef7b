//! The CUDA driver, which is loaded on first use: finding devices, and safe calls on one of them.

pub mod graph;
mod ordering;
mod waiting;

use std::ffi::{CString, c_int, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{mem, ptr};

use cudarc::driver::sys::CUdevice_attribute::*;
use cudarc::driver::{DriverError, result, sys};
use wootz_kernel::{Error, Result, SetUp, Site};

use crate::Gpu;
use crate::launch::{Copies, Grid, TensorMap};

static FORKED: AtomicBool = AtomicBool::new(false);

/// Whether this process was forked from one that had started CUDA, which leaves the driver unusable.
pub fn is_forked() -> bool {
    FORKED.load(Ordering::Relaxed)
}

/// How many CUDA devices this process can use: none without a driver, or after a fork.
pub fn device_count() -> usize {
    static COUNT: SetUp<usize> = SetUp::new();
    let start = || {
        watch_for_forks();
        // SAFETY: this only tries to open the driver's library, without which every other call panics.
        let present = unsafe { sys::is_culib_present() };
        let count = present.then(|| result::init().and_then(|()| result::device::get_count()));
        count.and_then(Result::ok).unwrap_or(0) as usize
    };
    if is_forked() { 0 } else { *COUNT.get_unless_cut_short(start).unwrap_or(&0) }
}

fn watch_for_forks() {
    #[cfg(unix)]
    {
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, which a forked child may do.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
}

/// A handle that the driver lets any thread use.
#[derive(Clone, Copy)]
pub struct Handle<T>(pub(super) T);

// SAFETY: the driver's objects do their own locking, and only its handles are wrapped.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: as above.
unsafe impl<T> Sync for Handle<T> {}

pub type Function = Handle<sys::CUfunction>;
pub type Event = Handle<sys::CUevent>;

/// One device, with the one stream on which all its work is queued.
///
/// It uses the primary context, which other libraries in the process share. Handles that it gives out
/// are never destroyed, so they stay valid.
pub struct Driver {
    pub name: String,
    pub memory_bytes: usize,
    pub cuda_major: u32,
    pub gpu: Gpu,
    index: usize,
    context: Handle<sys::CUcontext>,
    stream: Handle<sys::CUstream>,
}

pub fn failure(index: usize, reason: impl Into<String>) -> Error {
    Error::Device { device: format!("cuda:{index}"), reason: reason.into() }
}

fn explain(error: DriverError) -> String {
    let text = error.error_string().map(|text| text.to_string_lossy()).unwrap_or_default();
    format!("{text} ({:?})", error.0)
}

fn is_ready(queried: Result<(), DriverError>) -> Result<bool, DriverError> {
    match queried {
        Err(DriverError(sys::CUresult::CUDA_ERROR_NOT_READY)) => Ok(false),
        queried => queried.map(|()| true),
    }
}

fn unless_out_of_memory<T>(outcome: Result<T, DriverError>) -> Result<Option<T>, DriverError> {
    match outcome {
        Err(DriverError(sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY)) => Ok(None),
        outcome => outcome.map(Some),
    }
}

const AFTER_FORK: &str = "CUDA cannot be used in a process that was forked after it had started";

impl Driver {
    pub fn open(index: usize) -> Result<Driver> {
        let count = device_count();
        if index >= count {
            let reason =
                if is_forked() { AFTER_FORK.into() } else { format!("there are {count} CUDA devices") };
            return Err(failure(index, reason));
        }
        let mut driver = Self::query(index).map_err(|error| failure(index, explain(error)))?;
        let (major, arch) = (driver.cuda_major, driver.gpu.arch);
        if major < 12 {
            return Err(failure(
                index,
                format!("the driver is for CUDA {major}; install version 525 or later"),
            ));
        } else if arch < 75 {
            return Err(failure(
                index,
                format!("the {} is sm_{arch}, and sm_75 is the oldest supported", driver.name),
            ));
        }
        driver.stream =
            Handle(driver.call(|| result::stream::create(result::stream::StreamKind::NonBlocking))?);
        Ok(driver)
    }

    fn query(index: usize) -> Result<Driver, DriverError> {
        let device = result::device::get(index as c_int)?;
        // SAFETY: the driver has just given out this device.
        let get = |attribute| unsafe { result::device::get_attribute(device, attribute) }.map(|n| n as usize);
        let arch = 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
            + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
        // Memory transfers twice a cycle. Cards that share the host's memory report no clock for it.
        let bytes = get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
            * get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
            / 4;
        let (fma_rate, mma_rate) = match arch {
            ..80 => (64.0, 256.0),
            80 => (64.0, 1024.0),
            90..120 => (128.0, Gpu::H100.mma_rate),
            _ => (128.0, 256.0),
        };
        let gpu = Gpu {
            arch: arch as u32,
            sms: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            shared_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            bandwidth: (bytes as f64 / get(CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?.max(1) as f64).max(50.0),
            fma_rate,
            mma_rate,
            ..Gpu::H100
        };
        let mut version = 0;
        // SAFETY: the device is valid, and `version` has room for the answer.
        let (memory_bytes, context) = unsafe {
            sys::cuDriverGetVersion(&mut version).result()?;
            (result::device::total_mem(device)?, Handle(result::primary_ctx::retain(device)?))
        };
        let (name, cuda_major) = (result::device::get_name(device)?, version as u32 / 1000);
        Ok(Driver { name, memory_bytes, cuda_major, gpu, index, context, stream: Handle(ptr::null_mut()) })
    }

    pub fn label(&self) -> String {
        format!("cuda:{}", self.index)
    }

    /// Call it before taking a lock: in a forked child, the thread that held one is gone.
    pub fn check_process(&self) -> Result<()> {
        if is_forked() { Err(failure(self.index, AFTER_FORK)) } else { Ok(()) }
    }

    /// Runs `work` in this device's context. A thread that had another gets that back, and one that had none
    /// keeps this, which spares its later calls the switch.
    fn call<T>(&self, work: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        self.check_process()?;
        // SAFETY: this context is retained for good, and the other was current a moment ago.
        let enter = |context| unsafe { result::ctx::set_current(context) };
        let outcome = result::ctx::get_current().and_then(|before| {
            if before == Some(self.context.0) {
                return work();
            }
            enter(self.context.0)?;
            let outcome = work();
            before.map_or(Ok(()), enter).and(outcome)
        });
        outcome.map_err(|error| failure(self.index, explain(error)))
    }

    /// As [`call`](Self::call), for work that takes device memory outside the pool: `bytes` of it at the least.
    fn call_needing<T>(&self, bytes: usize, work: impl FnOnce() -> Result<T, DriverError>) -> Result<T> {
        self.call(|| unless_out_of_memory(work()))?
            .ok_or_else(|| Error::OutOfMemory { device: self.label(), bytes })
    }

    /// Lets another library enqueue work.
    pub fn lend_stream(&self, work: impl FnOnce(Site) -> Result<()>) -> Result<()> {
        self.call(|| Ok(work(Site::Cuda { device: self.index, stream: self.stream.0.cast() })))?
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is valid.
        self.call(|| unsafe { result::stream::synchronize(self.stream.0) })
    }

    /// Device memory, or `None` if there is not enough.
    pub fn allocate(&self, bytes: usize) -> Result<Option<u64>> {
        // SAFETY: the memory is only ever read as plain bytes.
        self.call(|| unless_out_of_memory(unsafe { result::malloc_sync(bytes) }))
    }

    /// # Safety
    ///
    /// `address` comes from [`allocate`](Self::allocate), and nothing is enqueued on it afterwards.
    pub unsafe fn free(&self, address: u64) -> Result<()> {
        self.synchronize()?;
        // SAFETY: the work that used it has finished.
        self.call(|| unsafe { result::free_sync(address) })
    }

    /// Host memory that kernels can reach, and its address on the device. It is never freed.
    pub fn allocate_mapped(&self, bytes: usize) -> Result<(*mut c_void, u64)> {
        // SAFETY: the second call asks about what the first has allocated.
        self.call_needing(bytes, || unsafe {
            let (host, mut device) = (result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)?, 0);
            sys::cuMemHostGetDevicePointer_v2(&mut device, host, 0).result()?;
            Ok((host, device))
        })
    }

    /// # Safety
    ///
    /// `bytes.len()` bytes from `address` on are allocated.
    pub unsafe fn upload(&self, address: u64, bytes: &[u8]) -> Result<()> {
        // The driver has read pageable memory by the time it returns, but the caller's may be pinned. A
        // small copy of it is cheaper than waiting for the stream.
        let copy = (bytes.len() <= 64 << 10).then(|| bytes.to_vec());
        let from = copy.as_deref().unwrap_or(bytes);
        // SAFETY: the caller vouches for the destination, and the source has been read before this returns.
        self.call(|| unsafe { result::memcpy_htod_async(address, from, self.stream.0) })?;
        if copy.is_some() { Ok(()) } else { self.synchronize() }
    }

    /// # Safety
    ///
    /// `into.len()` bytes from `address` on are allocated.
    pub unsafe fn download(&self, address: u64, into: &mut [u8]) -> Result<()> {
        // SAFETY: the caller vouches for the source, and the copy has finished before this returns.
        self.call(|| unsafe { result::memcpy_dtoh_async(into, address, self.stream.0) })?;
        self.synchronize()
    }

    pub fn new_event(&self, timed: bool) -> Result<Event> {
        use sys::CUevent_flags::*;
        self.call(|| {
            result::event::create(if timed { CU_EVENT_DEFAULT } else { CU_EVENT_DISABLE_TIMING }).map(Handle)
        })
    }

    /// Makes `event` stand for the work that has been enqueued so far.
    pub fn record(&self, event: Event) -> Result<()> {
        // SAFETY: both handles are valid.
        self.call(|| unsafe { result::event::record(event.0, self.stream.0) })
    }

    pub fn has_finished(&self, event: Event) -> Result<bool> {
        // SAFETY: the handle is valid.
        self.call(|| is_ready(unsafe { result::event::query(event.0) }))
    }

    pub fn wait_for(&self, event: Event) -> Result<()> {
        // SAFETY: the handle is valid.
        self.call(|| unsafe { result::event::synchronize(event.0) })
    }

    /// The time between two timed events that have finished.
    pub fn elapsed(&self, start: Event, end: Event) -> Result<Duration> {
        // SAFETY: both handles are valid.
        let milliseconds = self.call(|| unsafe { result::event::elapsed(start.0, end.0) })?;
        Ok(Duration::from_secs_f32(milliseconds.max(0.0) / 1e3))
    }

    /// The function may be launched with `shared_bytes` of shared memory, or with up to 48 KB.
    ///
    /// # Safety
    ///
    /// `cubin` is whole, as NVRTC made it: the driver takes no length.
    pub unsafe fn load(&self, cubin: &[u8], name: &str, shared_bytes: usize) -> Result<Function> {
        use sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES as SHARED_LIMIT;
        let name = CString::new(name).expect("a kernel's name has no NUL");
        // SAFETY: the caller vouches for the image, and each later call gets the handle of the one before.
        self.call_needing(cubin.len(), || unsafe {
            let function =
                result::module::get_function(result::module::load_data(cubin.as_ptr().cast())?, name)?;
            if shared_bytes > 48 << 10 {
                sys::cuFuncSetAttribute(function, SHARED_LIMIT, shared_bytes as c_int).result()?;
            }
            Ok(Handle(function))
        })
    }

    pub fn encode(&self, map: &TensorMap) -> Result<[u64; 16]> {
        /// A list that is long enough for any rank.
        fn list<T, U: Copy>(values: &[T], convert: impl Fn(&T) -> U, rest: U) -> [U; 5] {
            std::array::from_fn(|axis| values.get(axis).map_or(rest, &convert))
        }
        let mut encoded = sys::CUtensorMap { opaque: [0; 16] };
        let (rank, address) = (map.lengths.len() as u32, map.address as *mut c_void);
        let (lengths, strides) =
            (list(map.lengths, |&n| n as u64, 1), list(map.strides, |&n| 2 * n as u64, 0));
        let element = sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT16;
        let interleave = sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE;
        let swizzle = match map.copies {
            Copies::Boxes([32, ..]) => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_64B,
            _ => sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_128B,
        };
        // On an H200 no other size is faster, and 256 bytes lose a tenth on lines that are not aligned.
        let promotion = sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
        let fill = sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE;
        // SAFETY: each list is as long as the highest rank asks for, and the address is only written down.
        self.call(|| unsafe {
            match map.copies {
                Copies::Boxes(box_lengths) => sys::cuTensorMapEncodeTiled(
                    &mut encoded,
                    element,
                    rank,
                    address,
                    lengths.as_ptr(),
                    strides.as_ptr(),
                    list(box_lengths, |&n| n as u32, 1).as_ptr(),
                    [1; 5].as_ptr(),
                    interleave,
                    swizzle,
                    promotion,
                    fill,
                ),
                Copies::Windows { count, axes } => {
                    let mut steps = list(axes, |axis| axis.stride as u32, 1);
                    steps.rotate_right(1);
                    sys::cuTensorMapEncodeIm2col(
                        &mut encoded,
                        element,
                        rank,
                        address,
                        lengths.as_ptr(),
                        strides.as_ptr(),
                        list(axes, |axis| axis.lower as c_int, 0).as_ptr(),
                        list(axes, |axis| axis.upper as c_int, 0).as_ptr(),
                        64,
                        count as u32,
                        steps.as_ptr(),
                        interleave,
                        swizzle,
                        promotion,
                        fill,
                    )
                }
            }
            .result()
        })?;
        Ok(encoded.opaque)
    }

    /// # Safety
    ///
    /// `args` is the function's one parameter, and with it and `grid` the kernel keeps to live memory.
    pub unsafe fn launch(&self, function: Function, grid: Grid, args: &[u8]) -> Result<()> {
        let mut cluster = cluster_attribute(grid);
        let config = sys::CUlaunchConfig {
            gridDimX: grid.blocks as u32,
            gridDimY: grid.layers as u32,
            gridDimZ: 1,
            blockDimX: grid.threads as u32,
            blockDimY: 1,
            blockDimZ: 1,
            sharedMemBytes: grid.shared_bytes as u32,
            hStream: self.stream.0,
            attrs: &mut cluster,
            numAttrs: u32::from(grid.cluster > 1),
        };
        let mut parameters = [args.as_ptr().cast_mut().cast()];
        // SAFETY: the caller vouches for the kernel, and the driver copies the parameter before it returns.
        self.call_needing(args.len(), || unsafe {
            sys::cuLaunchKernelEx(&config, function.0, parameters.as_mut_ptr(), ptr::null_mut()).result()
        })
    }
}

fn cluster_attribute(grid: Grid) -> sys::CUlaunchAttribute {
    // SAFETY: zeros are a valid attribute, namely one to ignore.
    let mut cluster: sys::CUlaunchAttribute = unsafe { mem::zeroed() };
    cluster.id = sys::CUlaunchAttributeID::CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim =
        sys::CUlaunchAttributeValue_union__bindgen_ty_1 { x: grid.cluster as u32, y: 1, z: 1 };
    cluster
}
