//! The host's side of phases.cuh.

use num_integer::gcd;
use smallvec::SmallVec;
use wootz_kernel::{ConvAxis, ConvShape};

use crate::launch::Args;

/// The phases of one axis in a launch. A further dilation takes further launches.
const MOST: usize = 8;

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    pub taps: usize,
    pub first_tap: usize,
    /// The input that the first tap meets at the first output.
    pub corner: isize,
}

/// Some phases of one axis. Output `j` and tap `i` of each meet at `corner + j · stride + i · dilation`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub whole: ConvAxis,
    pub phases: SmallVec<[Phase; MOST]>,
    /// The first output of the first of them.
    first: usize,
    /// The distance between a phase's outputs, and between its taps, in the whole.
    pub period: usize,
    pub tap_period: usize,
    /// The outputs of the longest phase.
    pub outputs: usize,
    pub stride: usize,
    pub dilation: usize,
}

impl Axis {
    fn period(whole: &ConvAxis) -> usize {
        whole.input_dilation / gcd(whole.stride, whole.input_dilation)
    }

    fn phase_count(whole: &ConvAxis) -> usize {
        Axis::period(whole).min(whole.outputs)
    }

    pub fn new(whole: ConvAxis, first: usize) -> Axis {
        let (spread, period) = (whole.input_dilation, Axis::period(&whole));
        let tap_period = spread / gcd(whole.kernel_dilation, spread);
        let phase = |output: usize| {
            (0..tap_period.min(whole.taps)).find_map(|first_tap| {
                let at = (output * whole.stride + first_tap * whole.kernel_dilation) as isize - whole.padding;
                let taps = (whole.taps - first_tap).div_ceil(tap_period);
                (at % spread as isize == 0).then_some(Phase { taps, first_tap, corner: at / spread as isize })
            })
        };
        let phases: SmallVec<[_; MOST]> = (first..Axis::phase_count(&whole)).take(MOST).map(phase).collect();
        // A phase without taps borrows a corner, so that it does not widen the range of corners.
        let corner = phases.iter().flatten().next().map_or(0, |phase| phase.corner);
        let phases = phases.into_iter().map(|phase| phase.unwrap_or(Phase { taps: 0, first_tap: 0, corner }));
        Axis {
            whole,
            phases: phases.collect(),
            first,
            period,
            tap_period,
            outputs: whole.outputs.div_ceil(period),
            stride: whole.stride * period / spread,
            dilation: whole.kernel_dilation * tap_period / spread,
        }
    }

    pub fn least_corner(&self) -> isize {
        self.phases.iter().map(|phase| phase.corner).min().expect("there is a phase")
    }
}

/// The phases of one launch.
#[derive(Clone, Debug)]
pub struct Phases {
    pub batch: usize,
    /// Width first, and without the axes that the convolution does not have.
    pub axes: SmallVec<[Axis; 3]>,
}

/// All that the code for [`Phases`] depends on. It prints as template arguments.
#[derive(Clone, Copy, Hash)]
pub struct PhasesType {
    pub dims: usize,
    pub is_spread: bool,
}

impl std::fmt::Display for PhasesType {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}, {}", self.dims, if self.is_spread { MOST } else { 1 })
    }
}

impl PhasesType {
    /// The type of the epilogue that puts the phases' outputs in their places, around `Ending`.
    pub fn ending(self) -> String {
        if self.is_spread { format!("Placed<Ending, PhasePlaces<{}>>", self.dims) } else { "Ending".into() }
    }
}

impl Phases {
    /// The launches that cover all outputs. Without input dilation that is one, of a single phase.
    pub fn launches(shape: &ConvShape) -> impl Iterator<Item = Phases> + use<> {
        let ConvShape { batch, axes, .. } = *shape;
        let absent = axes[..2].iter().take_while(|&&axis| axis == ConvAxis::ABSENT).count();
        let chunks = axes.map(|axis| Axis::phase_count(&axis).div_ceil(MOST));
        (0..chunks.iter().product()).map(move |mut index: usize| {
            let axes = (absent..3).rev().map(|axis| {
                let chunk = index % chunks[axis];
                index /= chunks[axis];
                Axis::new(axes[axis], chunk * MOST)
            });
            Phases { batch, axes: axes.collect() }
        })
    }

    pub fn first(shape: &ConvShape) -> Phases {
        Phases::launches(shape).next().expect("there is an output")
    }

    pub fn signature(&self) -> PhasesType {
        PhasesType {
            dims: self.axes.len(),
            is_spread: self.axes.iter().any(|axis| axis.whole.input_dilation > 1),
        }
    }

    pub fn count(&self) -> usize {
        self.axes.iter().map(|axis| axis.phases.len()).product()
    }

    /// The rows of each phase's product.
    pub fn rows(&self) -> usize {
        self.batch * self.axes.iter().map(|axis| axis.outputs).product::<usize>()
    }

    /// The taps of all phases together.
    pub fn taps(&self) -> usize {
        self.axes.iter().map(|axis| axis.phases.iter().map(|phase| phase.taps).sum::<usize>()).product()
    }

    pub fn write(&self, args: &mut Args) {
        let entries = if self.signature().is_spread { MOST } else { 1 };
        for axis in &self.axes {
            args.divisor(axis.phases.len());
            for phase in axis.phases.iter().cycle().take(entries) {
                // Nothing is divided by the taps of a phase that has none.
                if phase.taps == 0 {
                    args.wide(0).wide(0)
                } else {
                    args.divisor(phase.taps)
                };
                args.narrow(phase.first_tap).index(phase.corner, false);
            }
        }
    }

    /// Writes what [`PhasesType::ending`] adds to the epilogue.
    pub fn write_places(&self, args: &mut Args) {
        if self.signature().is_spread {
            for axis in &self.axes {
                args.divisor(axis.phases.len()).divisor(axis.outputs);
                args.narrow(axis.first).narrow(axis.period).narrow(axis.whole.outputs).align(8);
            }
            args.narrow(self.rows()).align(8);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The inputs that each output meets, with their taps, as the launches see them.
    fn sources_by_phases(whole: ConvAxis) -> Vec<Vec<(usize, usize)>> {
        let axes = [ConvAxis::ABSENT, ConvAxis::ABSENT, whole];
        let mut sources = vec![None; whole.outputs];
        for launch in Phases::launches(&ConvShape { batch: 1, axes, groups: 1, channels: 1, filters: 1 }) {
            let axis = &launch.axes[0];
            for (index, phase) in axis.phases.iter().enumerate() {
                for step in 0..axis.outputs {
                    let met = (0..phase.taps).filter_map(|tap| {
                        let input =
                            (step * axis.stride + tap * axis.dilation).checked_add_signed(phase.corner)?;
                        (input < whole.inputs).then_some((input, phase.first_tap + tap * axis.tap_period))
                    });
                    if let Some(output) = sources.get_mut(axis.first + index + step * axis.period) {
                        assert!(output.replace(met.collect()).is_none(), "{whole:?}");
                    }
                }
            }
        }
        sources.into_iter().map(Option::unwrap).collect()
    }

    #[test]
    fn phases_cover_every_output_once_with_just_its_real_inputs() {
        for (stride, kernel_dilation) in
            (1..5).flat_map(|stride| (1..5).map(move |dilation| (stride, dilation)))
        {
            for input_dilation in [1, 2, 3, 4, 6, 19] {
                for (padding, taps, outputs) in [(0, 1, 9), (3, 4, 23), (-5, 7, 40), (11, 3, 2)] {
                    let whole = ConvAxis {
                        stride,
                        padding,
                        kernel_dilation,
                        input_dilation,
                        inputs: 7,
                        taps,
                        outputs,
                    };
                    let sources = |output| {
                        (0..taps).filter_map(|tap| Some((whole.source(output, tap)?, tap))).collect()
                    };
                    assert_eq!(
                        sources_by_phases(whole),
                        (0..outputs).map(sources).collect::<Vec<Vec<_>>>(),
                        "{whole:?}"
                    );
                }
            }
        }
    }
}
