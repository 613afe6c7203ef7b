//! A scatter's operands, as scatter.cuh and the `Targets` of entries.cuh want them.

use std::fmt;

use smallvec::SmallVec;
use wootz_kernel::{DType, Formula, Indices, Layout, Map, Result, Scatter};

use super::Sizes;
use crate::Gpu;
use crate::launch::{Args, Queue};
use crate::plan::Job;
use crate::plan::entries::{Source, SourceType};
use crate::plan::indices::IndexedSpace;
use crate::plan::map::MapJob;
use crate::plan::render::{index_name, type_name};
use crate::plan::space::{Access, NARROW_LIMIT, Space, reach, vector_width};

/// An entry for each position: its row, or the number of rows if it is skipped, and the position itself.
pub fn row_targets(scatter: &Scatter, queue: &mut dyn Queue) -> Result<Source> {
    let ([rows, _], layouts) = (scatter.extents(), [scatter.rows.clone()]);
    let key = if rows < u32::MAX as usize { DType::U32 } else { DType::U64 };
    targets(IndexedSpace::new(&scatter.rows.shape, &scatter.indices, layouts), key, None, rows, queue)
}

/// An entry for each element of the updates: the element that it updates, or `skipped`, and its bits.
pub fn element_targets(scatter: &Scatter, skipped: usize, queue: &mut dyn Queue) -> Result<Source> {
    let (Scatter { rows, updates, .. }, [_, width]) = (scatter, scatter.extents());
    let (shape, in_elements) = (&updates.layout.shape, |step: isize| step * width as isize);
    let row = Layout::contiguous(&shape[rows.rank()..]);
    let strides = rows.strides.iter().copied().map(in_elements).chain(row.strides).collect();
    let unmoved = Layout { shape: shape.clone(), strides, offset: rows.offset * width };
    let indices =
        scatter.indices.iter().map(|array| Indices { step: in_elements(array.step), ..array.clone() });
    let indices: SmallVec<[Indices; 2]> = indices.collect();
    let indexed = IndexedSpace::new(shape, &indices, [unmoved, updates.layout.clone()]);
    targets(indexed, DType::U32, Some((updates.dtype.as_bits(), queue.start_of(updates))), skipped, queue)
}

/// The first layout of `indexed` gives the unmoved targets. The second is that of any updates that are carried.
fn targets(
    indexed: IndexedSpace,
    key: DType,
    carried: Option<(DType, u64)>,
    skipped: usize,
    queue: &mut dyn Queue,
) -> Result<Source> {
    let (report, space, mut fields) = (indexed.report(queue)?, &indexed.space, Args::default());
    indexed.write(&mut fields, queue, report);
    space.write_operand(&mut fields, space.layouts[0].offset as u64, &space.layouts[0].strides);
    space.write_operand(&mut fields, carried.map_or(0, |(_, address)| address), &space.layouts[1].strides);
    fields.wide(skipped);
    let carried = carried.map(|(dtype, _)| dtype);
    Ok(Source { signature: SourceType::Targets { key, carried, indices: indexed.signature() }, fields })
}

/// The step from one old value to the next, if a `Table` can read them where they are.
fn source_step(scatter: &Scatter) -> Option<usize> {
    let layout = &scatter.source.layout;
    if layout.is_contiguous() { Some(1) } else { (reach(layout) == 0).then_some(0) }
}

/// Whether a `Table` can copy the old values from where they are, in aligned vectors of 16 bytes.
pub fn copies_vectors(scatter: &Scatter) -> bool {
    source_step(scatter).is_some_and(|step| {
        let offsets = (step * scatter.source.layout.offset) | scatter.output.layout.offset;
        (offsets * scatter.output.dtype.size()).is_multiple_of(16)
    })
}

/// Writes the `Table`. The old values are first copied to the output if the kernel `needs_copy`, or cannot read them.
/// So all scratch memory must have been allocated by now.
pub fn write_table(
    scatter: &Scatter,
    needs_copy: bool,
    args: &mut Args,
    gpu: &Gpu,
    queue: &mut dyn Queue,
) -> Result<()> {
    let Scatter { source, output, .. } = scatter;
    let (from, step) = match source_step(scatter) {
        Some(step) if !needs_copy || scatter.is_in_place() => (source, step),
        _ => {
            let layout = Layout { offset: output.layout.offset, ..Layout::contiguous(&source.layout.shape) };
            let copy =
                Map { formula: Formula::copy_of(source.clone()), outputs: vec![output.with_layout(layout)] };
            MapJob::new(&copy).run(0, gpu, queue)?;
            (output, 1)
        }
    };
    args.pointer(queue.start_of(from)).pointer(queue.start_of(output)).wide(step);
    Ok(())
}

/// All that the code of `Updates` depends on.
#[derive(Clone, Copy, Hash)]
pub struct UpdatesType {
    dtype: DType,
    width: usize,
    access: Access,
    wide: bool,
    ranks: [usize; 2],
}

impl fmt::Display for UpdatesType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, width, access, wide, ranks: [outer, inner] } = *self;
        write!(
            f,
            "Updates<{}, {width}, Access::{access:?}, {}, {outer}, {inner}>",
            type_name(dtype),
            index_name(wide)
        )
    }
}

/// The rows of updates, cut into the widest vectors that are aligned in the table.
pub struct Updates {
    pub signature: UpdatesType,
    pub fields: Args,
    /// The vectors of a row.
    pub columns: usize,
}

impl Updates {
    pub fn new(scatter: &Scatter, sizes: Sizes, queue: &dyn Queue) -> Updates {
        let (Scatter { source, updates, output, .. }, dtype) = (scatter, sizes.rule.dtype);
        let parts = [0..scatter.rows.rank(), scatter.rows.rank()..updates.layout.rank()];
        let [mut positions, row] = parts.map(|axes| {
            let layout = updates.layout.select(axes);
            Space::new(&layout.shape.clone(), [layout])
        });
        let strides = positions.layouts[0].strides.iter().chain(&row.layouts[0].strides).copied().collect();
        let layout =
            Layout { shape: positions.shape.followed_by(&row.shape), strides, offset: updates.layout.offset };
        positions.wide = reach(&layout).max(sizes.count.max(sizes.targets) * sizes.width) >= NARROW_LIMIT;

        let source_offset = if source_step(scatter) == Some(1) { source.layout.offset } else { 0 };
        let multiples = vector_width(dtype) | row.line_length() | source_offset | output.layout.offset;
        let width = 1 << multiples.trailing_zeros();
        let (columns, mut fields) = (sizes.width / width, Args::default());
        positions.write_axes(&mut fields);
        row.write_axes(&mut fields);
        positions.write_operand(&mut fields, queue.start_of(updates), &layout.strides);
        fields.divisor(columns);
        let (access, ranks) = (Access::of(&layout, dtype, width), [positions.rank(), row.rank()]);
        Updates {
            signature: UpdatesType { dtype, width, access, wide: positions.wide, ranks },
            fields,
            columns,
        }
    }
}
