//! Reading an array's bytes as another dtype.

use wootz_kernel::Layout;

use crate::graph::{Call, Lowering, Primitive, Spec, Tangents, ViewRule};
use crate::{Array, DType, Error, Result};

impl Array {
    /// The same bytes as another dtype. If the two differ in size, the last axis grows or shrinks.
    ///
    /// ```
    /// # use wootz::*;
    /// assert_eq!(scalar(1.0)?.view(DType::U32)?.item::<u32>()?, 0x3f80_0000);
    /// assert_eq!(zeros(&[5, 8], DType::U8)?.view(DType::F32)?.shape(), [5, 2]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn view(&self, dtype: DType) -> Result<Array> {
        match dtype {
            _ if dtype == self.dtype() => Ok(self.clone()),
            // Kernels rely on a bool being 0 or 1.
            DType::Bool => self.view(DType::U8)?.astype(dtype),
            _ => Array::apply(Bitcast { from: self.dtype(), to: dtype }, [self.clone()]),
        }
    }
}

#[derive(Hash)]
struct Bitcast {
    from: DType,
    to: DType,
}

impl Bitcast {
    /// Between floating-point types, only pairing `float32` numbers into `complex64` keeps their values.
    fn derivative(&self, t: &Array, dtype: DType) -> Result<Array> {
        match (self.from, self.to) {
            (DType::F32, DType::C64) | (DType::C64, DType::F32) => t.view(dtype),
            (from, to) => Err(Error::invalid("view", format!("reading {from} as {to} has no derivative"))),
        }
    }
}

impl Primitive for Bitcast {
    fn name(&self) -> &'static str {
        "view"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        let (Self { from, to }, mut shape) = (self, inputs[0].spec().shape.clone());
        match shape.last_mut() {
            _ if from.size() == to.size() => {}
            Some(last) if (*last * from.size()).is_multiple_of(to.size()) => {
                *last = *last * from.size() / to.size()
            }
            _ => {
                let reason = format!("the last axis of {from} {shape} does not hold a whole number of {to}");
                return Err(Error::invalid("view", reason));
            }
        }
        Ok(Spec::new(shape, *to))
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::View(self)
    }

    fn jvp(&self, _: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents.map_first(|tangent| self.derivative(tangent, self.to))
    }

    fn vjp(&self, _: &Call, cotangent: &Array, _: usize) -> Result<Option<Array>> {
        self.derivative(cotangent, self.from).map(Some)
    }

    fn vmap(&self, inputs: &[Array], _: usize) -> Result<Array> {
        inputs[0].view(self.to)
    }
}

impl ViewRule for Bitcast {
    fn layout(&self, input: &Layout) -> Option<Layout> {
        let (from, to) = (self.from.size() as isize, self.to.size() as isize);
        if from == to {
            return Some(input.clone());
        }
        let rescaled = |count: isize| (count * from % to == 0).then_some(count * from / to);
        let (mut layout, last) = (input.clone(), input.rank() - 1);
        if input.shape[last] > 1 && input.strides[last] != 1 {
            return None;
        }
        for (length, stride) in input.shape[..last].iter().zip(&mut layout.strides) {
            *stride = if *length > 1 { rescaled(*stride)? } else { 0 };
        }
        layout.strides[last] = 1;
        layout.shape[last] = rescaled(input.shape[last] as isize)? as usize;
        layout.offset = rescaled(input.offset as isize)? as usize;
        Some(layout)
    }

    fn commutes(&self) -> bool {
        false
    }
}
