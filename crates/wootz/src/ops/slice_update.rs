//! Replacing a regular part of an array.

use wootz_kernel::{Formula, Kernel, Map};

use super::slice::Window;
use crate::eval::StepBuilder;
use crate::graph::{Absorbs, Call, Cotangents, KernelRule, Lowering, Primitive, Spec, Tangents};
use crate::{Array, Operand, Result, Span};

impl Array {
    /// This array with `update`, cast and broadcast, in place of [`slice(spans)`](Self::slice).
    ///
    /// If nothing else holds this array when the result is evaluated, only the slice is written.
    pub fn slice_update(&self, spans: &[Span], update: impl Into<Operand>) -> Result<Array> {
        self.update_window(Window::new(self.shape(), spans)?, &update.into())
    }

    /// As [`slice_update`](Self::slice_update), in place of [`narrow(axis, span)`](Self::narrow).
    ///
    /// ```
    /// # use wootz::*;
    /// let mut cache = zeros(&[4, 2], DType::I32)?;
    /// cache = cache.narrow_update(0, 1..2, Array::from_slice(&[7, 8], &[2])?)?;
    /// assert_eq!(cache.to_vec::<i32>()?, [0, 0, 7, 8, 0, 0, 0, 0]);
    /// # Ok::<(), Error>(())
    /// ```
    pub fn narrow_update(
        &self,
        axis: isize,
        span: impl Into<Span>,
        update: impl Into<Operand>,
    ) -> Result<Array> {
        let window = Window::along(self.shape(), self.axis("narrow_update", axis)?, span.into())?;
        self.update_window(window, &update.into())
    }

    pub(super) fn update_window(&self, window: Window, update: &Operand) -> Result<Array> {
        let update = update.spread("slice_update", &window.shape(), self.dtype())?;
        match update.size() {
            0 => Ok(self.clone()),
            _ if window.is_all_of(self.shape()) => Ok(update),
            _ => Array::apply(SliceUpdate(window), [self.clone(), update]),
        }
    }
}

/// `[whole, update]`.
#[derive(Hash)]
struct SliceUpdate(Window);

impl SliceUpdate {
    /// Whether one more copy of the window costs much less than a copy of the `whole`.
    fn is_small_in(&self, whole: &Spec) -> bool {
        self.0.shape().size() <= whole.shape.size() / 4
    }
}

impl Primitive for SliceUpdate {
    fn name(&self) -> &'static str {
        "slice_update"
    }

    fn infer(&self, inputs: &[Array]) -> Result<Spec> {
        Ok(inputs[0].spec().clone())
    }

    fn lowering(&self) -> Lowering<'_> {
        Lowering::Kernel(self)
    }

    fn jvp(&self, call: &Call, tangents: &Tangents) -> Result<Option<Array>> {
        tangents
            .or_zeros(call, 0)?
            .update_window(self.0.clone(), &tangents.or_zeros(call, 1)?.into())
            .map(Some)
    }

    fn vjp(&self, _: &Call, cotangent: &Array, wrt: usize) -> Result<Option<Array>> {
        let window = self.0.clone();
        if wrt == 0 { cotangent.update_window(window, &0.into()) } else { cotangent.window(window) }.map(Some)
    }

    /// A loop that fills an array row by row would keep a whole cotangent for each row's view. So the window is
    /// copied out first, and can then be cleared in place.
    fn vjps(&self, call: &Call, cotangent: &Array, wanted: &[bool]) -> Result<Cotangents> {
        let term = |wrt: usize| if wanted[wrt] { self.vjp(call, cotangent, wrt) } else { Ok(None) };
        let of_update = match term(1)? {
            Some(view) if wanted[0] && self.is_small_in(cotangent.spec()) => Some(view.materialised()?),
            other => other,
        };
        Ok([term(0)?, of_update].into())
    }

    fn vmap(&self, inputs: &[Array], size: usize) -> Result<Array> {
        inputs[0].repeat_first_axis(size)?.update_window(self.0.batched(size), &(&inputs[1]).into())
    }
}

impl KernelRule for SliceUpdate {
    fn absorbs(&self, _: usize) -> Absorbs {
        Absorbs::Writer
    }

    fn lower(&self, step: &mut StepBuilder) {
        let output = step.output();
        let part = output.with_layout(self.0.of(&output.layout));
        // In `x[i] += 1` the update reads the whole, which can be donated only after that.
        let staged = (self.is_small_in(step.input(0)) && step.reads_memory_of(1, 0)).then(|| step.staged(1));
        step.write(0, output); // donation removes this copy when it can
        match staged {
            Some(update) => {
                step.push(Kernel::Map(Map { formula: Formula::copy_of(update), outputs: vec![part] }))
            }
            None => step.write(1, part),
        }
    }
}
