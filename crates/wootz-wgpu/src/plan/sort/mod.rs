//! Plans for `kernels/sort/`. A pivot is ignored, since a full sort is right around any.

mod radix;

use std::fmt;

use wootz_kernel::{DType, Kind, Result, Sort};

pub use self::radix::Radix;
use super::Job;
use super::space::Space;
use crate::Gpu;
use crate::operand::{as_bits, bits_type};
use crate::shader::{File, Queue, Shader, wgsl};

static SHORT_KEYS: File = wgsl!("sort/short_keys");
static LONG_KEYS: File = wgsl!("sort/long_keys");
static NETWORK: File = wgsl!("sort/network");
static EXTRACT: File = wgsl!("sort/extract");
static ARRANGE: File = wgsl!("sort/arrange");

const THREADS: usize = 256;

pub enum SortPlan {
    /// A workgroup sorts as many whole rows as fit its `slots`.
    Network {
        slots: usize,
    },
    Radix,
}

/// The number of rows, and their length.
fn extents(sort: &Sort) -> [usize; 2] {
    let layout = &sort.input.layout;
    let length = layout.shape[layout.rank() - 1];
    [layout.size() / length, length]
}

/// The network, if a row's keys and places fit the memory of a workgroup.
fn network(sort: &Sort, gpu: &Gpu) -> Option<SortPlan> {
    let slots = extents(sort)[1].next_power_of_two().max(2 * THREADS);
    let slot_bytes = sort.input.dtype.size().max(4) + 4;
    (slots * slot_bytes <= gpu.workgroup_bytes).then_some(SortPlan::Network { slots })
}

fn radix_bytes(sort: &Sort) -> usize {
    4 * sort.input.layout.size()
}

/// The size of the largest scratch buffer that no plan can do without.
pub fn needed_scratch(sort: &Sort, gpu: &Gpu) -> usize {
    if network(sort, gpu).is_some() { 0 } else { radix_bytes(sort) }
}

/// A shader that reads the input and has `key_of`. Dtypes of one size differ in their arguments alone.
fn reader(file: &'static File, sort: &Sort) -> Shader {
    let ([rows, length], dtype) = (extents(sort), sort.input.dtype);
    let sign_bit: usize = if dtype.kind() >= Kind::Signed { 1 << (8 * dtype.size().min(4) - 1) } else { 0 };
    let infinity_bits: usize = match dtype {
        DType::F16 => 0x7c00,
        DType::BF16 => 0x7f80,
        DType::F32 => 0x7f80_0000,
        _ => 0,
    };
    let mut shader = Shader::new(file, THREADS);
    shader.read("input", &as_bits(&sort.input), 1).arg("rows", rows).arg("row_length", length);
    Space::new([sort.input.layout.clone()]).bind(&mut shader, ["input"]);
    shader.include(if dtype.size() == 8 { &LONG_KEYS } else { &SHORT_KEYS });
    shader.arg("sign_bit", sign_bit).arg("infinity_bits", infinity_bits);
    shader
}

/// A [`reader`] that also writes the output. Elements are read again, as their keys have lost some bits.
fn writer(file: &'static File, sort: &Sort) -> Shader {
    let outcome = if sort.gives_places { "place" } else { "input_bits(input_offset(row_start + place))" };
    let bits = bits_type(sort.output.dtype.size());
    let mut shader = reader(file, sort);
    shader.write("output", &as_bits(&sort.output), 1);
    shader.declare(format_args!("fn outcome(row_start: u32, place: u32) -> {bits} {{ return {outcome}; }}"));
    shader
}

impl Job for Sort {
    type Plan = SortPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<SortPlan> {
        // In shorter rows the counts would outnumber the keys.
        let has_radix = extents(self)[1] >= radix::DIGITS && radix_bytes(self) <= gpu.binding_bytes;
        network(self, gpu).into_iter().chain(has_radix.then_some(SortPlan::Radix)).collect()
    }

    fn enqueue(&self, plan: &SortPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let [rows, length] = extents(self);
        if let SortPlan::Network { slots } = *plan {
            let (mut shader, padded) = (writer(&NETWORK, self), length.next_power_of_two());
            shader.constant("SLOTS", slots).arg("padded", padded);
            return queue.dispatch(&mut shader, rows.div_ceil(slots / padded));
        }
        let (bits, groups) = (8 * self.input.dtype.size(), (rows * length).div_ceil(THREADS));
        let mut radix = Radix::new(queue.scratch(DType::U32, &[rows, length])?, gpu, queue)?;
        for word in 0..bits.div_ceil(32) {
            let mut shader = reader(&EXTRACT, self);
            shader.read("places", &radix.places, 1).write("keys", &radix.keys, 1).arg("word", word);
            queue.dispatch(&mut shader, groups)?;
            radix.sort(bits.min(32), queue)?;
        }
        queue.dispatch(writer(&ARRANGE, self).read("places", &radix.places, 1), groups)
    }
}

impl fmt::Display for SortPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Network { slots } => write!(f, "a bitonic network on {slots} keys"),
            Self::Radix => write!(f, "a radix sort"),
        }
    }
}
