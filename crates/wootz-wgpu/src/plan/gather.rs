//! Plans for `kernels/gather/`.

use std::{fmt, iter};

use wootz_kernel::{DType, Gather, Layout, Result, View};

use super::Job;
use super::indices::{self, Check};
use super::space::{Space, has_vectors};
use crate::Gpu;
use crate::operand::{as_bits, bits_type};
use crate::shader::{File, Queue, Shader, wgsl};

static VECTORS: File = wgsl!("gather/vectors");
static PACKED: File = wgsl!("gather/packed");

const THREADS: usize = 256;

pub enum GatherPlan {
    /// A thread copies `items` vectors of `width` elements.
    Vectors { width: usize, items: usize },
    /// A thread collects the narrow elements of one word.
    Packed,
}

/// The source, then the index arrays, all over the elements of the output.
fn space(Gather { source, indices, .. }: &Gather) -> Space {
    let arrays = indices.iter().map(|array| array.repeated(&source.layout.shape));
    Space::new(iter::once(source.layout.clone()).chain(arrays))
}

/// The most elements, up to 16 bytes, that always lie side by side from a multiple of their number on.
fn widest(gather: &Gather) -> usize {
    let (Gather { indices, output, .. }, Space { layouts }) = (gather, space(gather));
    let (source, arrays) = (&layouts[0], &layouts[1..]);
    let last = source.rank() - 1;
    let fits = |&width: &usize| {
        let steps = indices.iter().map(|array| array.step.unsigned_abs());
        width * output.dtype.size() <= 16
            && has_vectors(source, last, width)
            && arrays.iter().all(|array| array.strides[last] == 0)
            && steps.chain([source.shape[last], output.layout.offset]).all(|n| n.is_multiple_of(width))
    };
    [16, 8, 4, 2].into_iter().find(fits).unwrap_or(1)
}

impl Job for Gather {
    type Plan = GatherPlan;

    fn plans(&self, _: &Gpu) -> Vec<GatherPlan> {
        let width = widest(self);
        // On an H200, two vectors of 16 bytes to a thread beat one, four and eight. Narrower ones get more loads.
        vec![match width * self.output.dtype.size() {
            ..4 => GatherPlan::Packed,
            16 => GatherPlan::Vectors { width, items: 2 },
            _ => GatherPlan::Vectors { width, items: 4 },
        }]
    }

    fn enqueue(&self, plan: &GatherPlan, _: &Gpu, queue: &mut dyn Queue) -> Result<()> {
        let (source, output) = (as_bits(&self.source), as_bits(&self.output));
        let (size, bytes) = (output.layout.size(), output.dtype.size());
        let (mut shader, threads);
        match *plan {
            GatherPlan::Vectors { width, items } => {
                shader = Shader::new(&VECTORS, THREADS);
                shader.read("source", &source, width).write("output", &output, width);
                shader.constant("WIDTH", width).constant("ITEMS", items);
                shader.declare(format_args!("alias Bits = {};", bits_type(width * bytes)));
                threads = size.div_ceil(width * items);
            }
            GatherPlan::Packed => {
                let (parts, first) = (4 / bytes, output.layout.offset);
                threads = (first % parts + size).div_ceil(parts);
                let layout = Layout { offset: first / parts, ..Layout::contiguous(&[threads]) };
                shader = Shader::new(&PACKED, THREADS);
                shader.read("source", &source, 1).write(
                    "output",
                    &View { dtype: DType::U32, layout, ..output },
                    1,
                );
                shader.constant("BITS", 8 * bytes).arg("skew", first % parts);
            }
        }
        let arrays: Vec<_> = self.indices.iter().collect();
        space(self).bind(&mut shader, iter::once("source".to_owned()).chain(indices::array_names("indices")));
        indices::bind_placed(&mut shader, "indices", &arrays);
        shader.arg("size", size).arg("row_size", size / arrays[0].values.layout.size());

        let check = Check::new(&arrays, queue)?;
        check.watch(&mut shader);
        queue.dispatch(&mut shader, threads.div_ceil(THREADS))?;
        check.conclude(queue)
    }
}

impl fmt::Display for GatherPlan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Vectors { width: 1, items } => write!(f, "single elements, {items} to a thread"),
            Self::Vectors { width, items } => write!(f, "vectors of {width}, {items} to a thread"),
            Self::Packed => write!(f, "single elements, packed into words"),
        }
    }
}
