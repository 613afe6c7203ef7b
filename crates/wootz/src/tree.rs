//! Nested collections of named arrays: what `eval` and the transforms take, and what a module is.

use std::collections::BTreeMap;
use std::fmt;

use crate::Array;

/// A value that holds arrays in a fixed order, each under a dotted name such as `layers.0.weight`.
///
/// Arrays, vectors, options, tuples and maps are trees, and [`tree!`](crate::tree!) makes a struct one.
pub trait Tree: Clone {
    /// Calls `visit` on each array, with its path below `at`.
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array));

    /// The arrays, in order.
    fn arrays(&self) -> Vec<Array> {
        let mut arrays = Vec::new();
        self.clone().visit(&Path::ROOT, &mut |_, array| arrays.push(array.clone()));
        arrays
    }

    /// The arrays with their names, in order.
    fn named_arrays(&self) -> Vec<(String, Array)> {
        let mut arrays = Vec::new();
        self.clone().visit(&Path::ROOT, &mut |path, array| arrays.push((path.to_string(), array.clone())));
        arrays
    }

    /// The same structure around other arrays.
    ///
    /// # Panics
    ///
    /// If `arrays` has too few.
    fn with_arrays(&self, arrays: impl IntoIterator<Item = Array>) -> Self {
        let (mut tree, mut arrays) = (self.clone(), arrays.into_iter());
        tree.visit(&Path::ROOT, &mut |_, array| *array = arrays.next().expect("an array for every place"));
        tree
    }

    /// The same structure around `f` of each name and array, or the first error.
    fn try_map<E>(&self, mut f: impl FnMut(&str, &Array) -> Result<Array, E>) -> Result<Self, E> {
        let arrays: Result<Vec<_>, E> =
            self.named_arrays().iter().map(|(name, array)| f(name, array)).collect();
        Ok(self.with_arrays(arrays?))
    }
}

/// Where an array stands in a tree. It prints as a dotted name, and costs nothing until then.
pub struct Path<'a>(Option<(&'a Path<'a>, &'a dyn fmt::Display)>);

impl<'a> Path<'a> {
    /// The top of a tree.
    pub const ROOT: Path<'static> = Path(None);

    /// The path of a child.
    pub fn join(&'a self, name: &'a dyn fmt::Display) -> Path<'a> {
        Path(Some((self, name)))
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            None => Ok(()),
            Some((Path(None), name)) => name.fmt(f),
            Some((parent, name)) => write!(f, "{parent}.{name}"),
        }
    }
}

/// Makes a struct a [`Tree`] of the listed fields, which are trees themselves.
///
/// ```
/// # use wootz::*;
/// #[derive(Clone)]
/// struct Affine { scale: Array, shift: Option<Array>, width: usize }
/// tree!(Affine { scale, shift });
///
/// let layers = vec![Affine { scale: ones(&[4], DType::F32)?, shift: None, width: 4 }];
/// assert_eq!(layers.named_arrays()[0].0, "0.scale");
/// # Ok::<(), Error>(())
/// ```
#[macro_export]
macro_rules! tree {
    ($type:ty { $($field:ident),* $(,)? }) => {
        impl $crate::Tree for $type {
            fn visit(&mut self, at: &$crate::Path, visit: &mut dyn FnMut(&$crate::Path, &mut $crate::Array)) {
                $($crate::Tree::visit(&mut self.$field, &at.join(&stringify!($field)), visit);)*
            }
        }
    };
}

impl Tree for Array {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        visit(at, self);
    }
}

impl<T: Tree> Tree for Option<T> {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.iter_mut().for_each(|tree| tree.visit(at, visit));
    }
}

impl<T: Tree> Tree for Vec<T> {
    fn arrays(&self) -> Vec<Array> {
        let mut arrays = Vec::with_capacity(self.len());
        self.iter()
            .for_each(|tree| tree.clone().visit(&Path::ROOT, &mut |_, array| arrays.push(array.clone())));
        arrays
    }

    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.iter_mut().enumerate().for_each(|(index, tree)| tree.visit(&at.join(&index), visit));
    }
}

impl<T: Tree, const N: usize> Tree for [T; N] {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.iter_mut().enumerate().for_each(|(index, tree)| tree.visit(&at.join(&index), visit));
    }
}

impl<T: Tree> Tree for BTreeMap<String, T> {
    fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
        self.iter_mut().for_each(|(name, tree)| tree.visit(&at.join(name), visit));
    }
}

macro_rules! tuple_tree {
    ($($T:ident $index:tt),*) => {
        impl<$($T: Tree),*> Tree for ($($T,)*) {
            fn visit(&mut self, at: &Path, visit: &mut dyn FnMut(&Path, &mut Array)) {
                $(self.$index.visit(&at.join(&$index), visit);)*
            }
        }
    };
}

tuple_tree!(A 0, B 1);
tuple_tree!(A 0, B 1, C 2);
tuple_tree!(A 0, B 1, C 2, D 3);
