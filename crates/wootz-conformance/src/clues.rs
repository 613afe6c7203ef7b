//! What a failure report says of a kernel's indices and masks, so that a log alone can explain it.

use std::fmt::{self, Debug};

use wootz_kernel::{Indices, Kernel, MaskedMatmul, Scalar, View};

use crate::case::Case;
use crate::reference::{self, integers};

/// The most entries of a list, and rows of a mask, that a report shows.
const SHOWN: usize = 48;

fn abridged<T: Debug>(list: &[T]) -> String {
    match list.len() {
        ..=SHOWN => format!("{list:?}"),
        all => format!("{:?} .. {:?} ({all} in all)", &list[..SHOWN / 2], &list[all - SHOWN / 2..]),
    }
}

fn index_arrays(kernel: &Kernel) -> Vec<Indices> {
    match kernel {
        Kernel::Gather(gather) => gather.indices.clone(),
        Kernel::Scatter(scatter) => scatter.indices.clone(),
        Kernel::GatheredMatmul(gathered) => gathered.indices().cloned().collect(),
        Kernel::QuantizedMatmul(product) => product.indices().cloned().collect(),
        Kernel::SegmentedMatmul(segmented) => segmented.indices().into(),
        _ => Vec::new(),
    }
}

/// A mask's rows, with `.` for a block that is off, `#` for one that is on, and `*` for one that is scaled.
fn picture(mask: &View, case: &Case) -> String {
    let sign = |entry: &Scalar| match entry.real() {
        0.0 => '.',
        1.0 => '#',
        _ => '*',
    };
    let entries = reference::elements(mask, &case.buffers[mask.buffer]);
    let rows = entries.chunks(mask.layout.shape[mask.layout.rank() - 1]);
    abridged(&rows.map(|row| row.iter().map(sign).collect::<String>()).collect::<Vec<_>>()).replace('"', "")
}

/// A line for each index array and each mask.
pub fn write_selections(case: &Case, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    for Indices { values, bounds, step } in index_arrays(&case.kernel) {
        let indices = integers(&values, &case.buffers);
        write!(
            f,
            "\n    indices in buffer {}: {bounds:?}, step {step}, {}",
            values.buffer,
            abridged(&indices)
        )?;
        let bad: Vec<_> =
            indices.iter().enumerate().filter(|(_, index)| bounds.resolve(**index).is_err()).collect();
        if !bad.is_empty() {
            write!(f, "\n      out of range, as (position, index): {}", abridged(&bad))?;
        }
    }
    if let Kernel::MaskedMatmul(masked) = &case.kernel {
        for (name, mask) in ["a", "b", "output"].into_iter().zip(masked.masks()) {
            let Some(mask) = mask else { continue };
            write!(
                f,
                "\n    {name} mask in buffer {} (. off, # on, * scaled): {}",
                mask.buffer,
                picture(mask, case)
            )?;
        }
    }
    Ok(())
}

/// Where one element of the output comes from, as a clause that follows its fault.
pub fn origin(case: &Case, element: usize) -> String {
    let read = |view: &View| reference::elements(view, &case.buffers[view.buffer]);
    match &case.kernel {
        Kernel::Map(map) => {
            format!(", from {:?}", map.formula.arrays().map(|view| read(view)[element]).collect::<Vec<_>>())
        }
        Kernel::Scatter(scatter) => {
            let (width, updates) = (scatter.extents()[1], read(&scatter.updates));
            let Ok(updaters) = reference::updaters(scatter, &case.buffers) else { return String::new() };
            let update = |&position: &usize| (position, updates[position * width + element % width]);
            let updates = abridged(&updaters[element / width].iter().map(update).collect::<Vec<_>>());
            format!(", from {:?} and the (position, update)s {updates}", read(&scatter.source)[element])
        }
        Kernel::Sort(sort) => {
            let length = sort.input.layout.shape[sort.input.layout.rank() - 1];
            format!(", from the row {}", abridged(&read(&sort.input)[element / length * length..][..length]))
        }
        Kernel::MaskedMatmul(MaskedMatmul { factors, block, .. }) => {
            let [m, n, _] = factors.dense().sizes();
            format!(
                ", in block {:?} of matrix {}",
                [element / n % m / block, element % n / block],
                element / (m * n)
            )
        }
        kernel => {
            let arrays: Vec<_> =
                index_arrays(kernel).iter().map(|array| integers(&array.values, &case.buffers)).collect();
            let Some(positions) = arrays.first().map(Vec::len) else { return String::new() };
            let position = element / (kernel.outputs()[0].layout.size() / positions);
            let indices: Vec<_> = arrays.iter().map(|array| array[position]).collect();
            format!(", at position {position}, whose indices are {indices:?}")
        }
    }
}
