//! The sources of entries.cuh.

use std::fmt;

use wootz_kernel::{DType, View};

use super::indices::IndicesType;
use super::render::{index_name, type_name};
use super::space::Space;
use crate::launch::{Args, Queue};

/// The `Unsigned` of types.cuh.
fn unsigned(dtype: DType) -> DType {
    if dtype.size() == 8 { DType::U64 } else { DType::U32 }
}

/// An `Entry`. Like the other types here, it prints as in C++.
#[derive(Clone, Copy, Hash)]
pub struct EntryType {
    pub key: DType,
    pub payload: Option<DType>,
}

impl EntryType {
    pub fn size(self) -> usize {
        self.payload.map_or(self.key.size(), |payload| 2 * payload.size().max(self.key.size()))
    }
}

impl fmt::Display for EntryType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Entry<{}, {}>", type_name(self.key), self.payload.map_or("void".into(), type_name))
    }
}

/// All that the code of a source depends on.
#[derive(Clone, Hash)]
pub enum SourceType {
    Stored(EntryType),
    Lines { dtype: DType, gives_places: bool, wide: bool, rank: usize },
    Targets { key: DType, carried: Option<DType>, indices: IndicesType },
}

impl SourceType {
    pub fn entry(&self) -> EntryType {
        match *self {
            Self::Stored(entry) => entry,
            Self::Lines { dtype, gives_places: false, .. } => EntryType { key: dtype, payload: None },
            Self::Lines { dtype, .. } => EntryType { key: unsigned(dtype), payload: Some(DType::U32) },
            Self::Targets { key, carried, .. } => {
                EntryType { key, payload: Some(carried.map_or(DType::U32, unsigned)) }
            }
        }
    }
}

impl fmt::Display for SourceType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Stored(entry) => write!(f, "Stored<{entry}>"),
            Self::Lines { dtype, gives_places, wide, rank } => {
                write!(f, "Lines<{}, {gives_places}, {}, {rank}>", type_name(*dtype), index_name(*wide))
            }
            Self::Targets { key, carried, indices } => {
                write!(
                    f,
                    "Targets<{}, {}, {indices}>",
                    type_name(*key),
                    carried.map_or("void".into(), type_name)
                )
            }
        }
    }
}

/// Rows of entries that a kernel can read.
pub struct Source {
    pub signature: SourceType,
    pub fields: Args,
}

impl Source {
    /// Contiguous rows of `length` entries.
    pub fn stored(entry: EntryType, address: u64, length: usize) -> Source {
        let mut fields = Args::default();
        fields.pointer(address).wide(length);
        Source { signature: SourceType::Stored(entry), fields }
    }

    /// The lines along a view's last axis.
    pub fn lines(view: &View, gives_places: bool, queue: &dyn Queue) -> Source {
        let (space, mut fields) =
            (Space::of_lines(&view.layout.shape, [view.layout.clone()]), Args::default());
        space.write_axes(&mut fields);
        space.write_operand(&mut fields, queue.start_of(view), &space.layouts[0].strides);
        let dtype = if view.dtype == DType::Bool { DType::U8 } else { view.dtype };
        Source {
            signature: SourceType::Lines { dtype, gives_places, wide: space.wide, rank: space.rank() },
            fields,
        }
    }
}
