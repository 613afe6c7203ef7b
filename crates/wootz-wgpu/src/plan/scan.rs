//! Plans for scan.wgsl. They look at the extents alone, which fixes the order of combining.

use std::fmt;

use wootz_kernel::{Result, Scan, View};

use super::Job;
use super::space::{Space, has_vectors};
use super::totals::{self, resident_threads, total_dtype};
use crate::Gpu;
use crate::shader::{File, Queue, Shader, wgsl};

static SCAN: File = wgsl!("scan/scan");
static RELAY: File = wgsl!("scan/relay");
static SHUFFLED_RELAY: File = wgsl!("scan/relay_subgroups");
/// For elements, and for vectors.
static READERS: [File; 2] = [wgsl!("scan/read_elements"), wgsl!("scan/read_vectors")];
static WRITERS: [File; 2] = [wgsl!("scan/write_elements"), wgsl!("scan/write_vectors")];

const THREADS: usize = 128;
/// Two more dispatches pay once each thread would take more turns than this.
const SPLIT_TURNS: usize = 32;
/// More turns by one thread than this are not offered in their place.
const MOST_TURNS: usize = 1024;

#[derive(Clone, Copy)]
pub struct ScanPlan {
    team: usize,
    run: usize,
    segment_length: usize,
    segments: usize,
}

impl Job for Scan {
    type Plan = ScanPlan;

    fn plans(&self, gpu: &Gpu) -> Vec<ScanPlan> {
        let [outer, length, inner] = self.extents();
        // Two vectors in flight for each thread. A software adapter would only take longer to compile them.
        let run = if gpu.is_software() || length <= 4 { 4 } else { 8 };
        let lanes = gpu.subgroups.map_or(32, |[fewest, _]| fewest.clamp(8, 32));
        let team = if inner == 1 && length > 4 * run { lanes } else { 1 };
        let turns = length.div_ceil(team * run);
        let plan = |segments: usize| {
            let segment_length = turns.div_ceil(segments) * team * run;
            ScanPlan { team, run, segment_length, segments: length.div_ceil(segment_length) }
        };
        let spare = resident_threads(gpu) / (outer * inner * team);
        if turns <= SPLIT_TURNS || spare < 3 {
            return vec![plan(1)];
        }
        let split = plan(spare.min(turns / 4));
        if turns > MOST_TURNS { vec![split] } else { vec![split, plan(1)] }
    }

    fn enqueue(&self, plan: &ScanPlan, gpu: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let [outer, _, inner] = self.extents();
        let groups = (outer * plan.segments * inner).div_ceil(THREADS / plan.team);
        let mut carries = None;
        if plan.segments > 1 {
            let (dtype, shape) = (total_dtype(self.input.dtype), [outer, plan.segments, inner]);
            let (input, output) = (queue.scratch(dtype, &shape)?, queue.scratch(dtype, &shape)?);
            let mut shader = plan.shader(self, None, gpu);
            shader.write("segment_totals", &input, 1);
            shader.declare(format_args!("fn write_four(line: u32, first: u32, results: Four) {{}}"));
            shader.declare(format_args!(
                "fn write_total(at: i32, x: Total) {{ segment_totals_store(at, x); }}"
            ));
            queue.dispatch(&mut shader, groups)?;

            let of_totals = Scan { op: self.op, input, axis: 1, reverse: false, inclusive: false, output };
            of_totals.enqueue(&of_totals.plans(gpu)[0], gpu, queue)?;
            carries = Some(of_totals.output);
        }
        let mut shader = plan.shader(self, carries.as_ref(), gpu);
        let (output, width) = lines(&mut shader, "output", &self.output, self);
        shader.write("output", &output, width).include(&WRITERS[width / 4]);
        shader.declare(format_args!("fn write_total(at: i32, x: Total) {{}}"));
        queue.dispatch(&mut shader, groups)
    }
}

impl ScanPlan {
    /// The shader, but for what it writes. Each segment starts from its entry of `carries`.
    fn shader(&self, scan: &Scan, carries: Option<&View>, gpu: &Gpu) -> Shader {
        let [outer, length, inner] = scan.extents();
        let mut shader = Shader::new(&SCAN, THREADS);
        shader.constant("TEAM", self.team).constant("RUN", self.run);
        shader.arg("length", length).arg("inner", inner).arg("inclusive", usize::from(scan.inclusive));
        shader.arg("segments", self.segments).arg("segment_length", self.segment_length);
        shader.arg("jobs", outer * self.segments * inner);
        totals::bind(&mut shader, scan.op, scan.input.dtype);
        match gpu.subgroups {
            Some([fewest, _]) if fewest >= self.team => shader.use_subgroups().include(&SHUFFLED_RELAY),
            _ => shader.include(&RELAY),
        };
        let (input, width) = lines(&mut shader, "input", &scan.input, scan);
        shader.read("input", &input, width).include(&READERS[width / 4]);
        let carried = carries.map_or("identity()", |carries| {
            shader.read("carries", carries, 1);
            "carries_load(at)"
        });
        shader.declare(format_args!("fn carried(at: i32) -> Total {{ return {carried}; }}"));
        shader
    }
}

/// Defines `name_offset(line)` and `args.name_step`. Gives the view in the order of the scan, and the width to bind it with.
fn lines(shader: &mut Shader, name: &str, view: &View, &Scan { axis, reverse, .. }: &Scan) -> (View, usize) {
    let mut layout = view.layout.clone();
    let (length, stride) = (layout.shape[axis], layout.strides[axis]);
    let is_vector = view.dtype.size() <= 4 && length.is_multiple_of(4) && has_vectors(&layout, axis, 4);
    if reverse {
        layout.offset = layout.offset.wrapping_add_signed((length - 1) as isize * stride);
        layout.strides[axis] = -stride;
    }
    Space::new([layout.select((0..layout.rank()).filter(|&other| other != axis))]).bind(shader, [name]);
    shader.arg(format_args!("{name}_step"), layout.strides[axis]);
    (view.with_layout(layout), if is_vector { 4 } else { 1 })
}

impl fmt::Display for ScanPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.segments {
            1 => write!(f, "a team of {} for each line", self.team),
            segments => write!(f, "a team of {} for each of a line's {segments} segments", self.team),
        }
    }
}
