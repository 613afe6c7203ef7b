//! Problems of the convolution families: layers of well-known models.

use wootz::{Array, Conv, DType, conv2d, vjp};

use super::case::{Case, Sum};
use super::pattern::{Pattern, seeded};

/// A square filter over square images, padded so that only the stride shrinks them.
#[derive(Clone, Copy)]
pub struct Layer {
    pub batch: usize,
    pub side: usize,
    pub channels: usize,
    pub filters: usize,
    pub taps: usize,
    pub stride: usize,
    pub dilation: usize,
    /// Whether each channel is a group of its own.
    pub is_depthwise: bool,
    pub dtype: DType,
}

impl Layer {
    /// From the second stage of a ResNet.
    pub fn resnet(batch: usize, dtype: DType) -> Layer {
        let (channels, filters) = (128, 128);
        Layer {
            batch,
            side: 28,
            channels,
            filters,
            taps: 3,
            stride: 1,
            dilation: 1,
            is_depthwise: false,
            dtype,
        }
    }

    /// A ResNet's first.
    pub fn stem(batch: usize, dtype: DType) -> Layer {
        Layer { side: 224, channels: 3, filters: 64, taps: 7, stride: 2, ..Layer::resnet(batch, dtype) }
    }

    /// From the first stage of a ConvNeXt.
    pub fn depthwise(batch: usize, dtype: DType) -> Layer {
        Layer {
            side: 56,
            channels: 96,
            filters: 96,
            taps: 7,
            is_depthwise: true,
            ..Layer::resnet(batch, dtype)
        }
    }

    fn padding(self) -> usize {
        self.taps / 2 * self.dilation
    }

    fn outputs(self) -> usize {
        self.side / self.stride
    }

    /// The channels that one filter reads.
    fn depth(self) -> usize {
        if self.is_depthwise { 1 } else { self.channels }
    }

    fn apply(self, input: &Array, weight: &Array) -> wootz::Result<Array> {
        let settings = Conv::default().stride(self.stride as isize).dilation(self.dilation as isize);
        conv2d(input, weight, &settings.padding(self.padding() as isize).groups(self.channels / self.depth()))
    }

    /// Each `[input, tap, output]` that meet along one axis. Taps on the padding meet nothing.
    fn along_an_axis(self) -> impl Iterator<Item = [usize; 3]> {
        let pairs = (0..self.outputs()).flat_map(move |output| (0..self.taps).map(move |tap| (tap, output)));
        pairs.filter_map(move |(tap, output)| {
            let input = (output * self.stride + tap * self.dilation).checked_sub(self.padding())?;
            (input < self.side).then_some([input, tap, output])
        })
    }

    /// Those by rows and by columns, where the one of the three that is `fixed` is at `place`.
    fn meetings(self, fixed: usize, place: &[usize]) -> Vec<[[usize; 3]; 2]> {
        let along = |at: usize| self.along_an_axis().filter(move |meeting| meeting[fixed] == at);
        along(place[0]).flat_map(|row| along(place[1]).map(move |column| [row, column])).collect()
    }

    pub fn forward(self) -> Case {
        let (Layer { batch, side, channels, filters, taps, dtype, .. }, rng) = (self, &mut seeded());
        let notes = [
            (self.stride > 1, ", strided"),
            (self.dilation > 1, ", dilated"),
            (self.is_depthwise, ", depthwise"),
        ];
        let notes: String = notes.iter().filter(|note| note.0).map(|note| note.1).collect();
        let shapes = [[batch, side, side, channels], [filters, taps, taps, self.depth()]];
        Case {
            problem: format!("{batch} × {side}², {channels}→{filters}, {taps}²{notes}"),
            dtype,
            operands: shapes.iter().map(|shape| Pattern::noise(shape, dtype, rng)).collect(),
            call: Box::new(move |x| self.apply(&x[0], &x[1])),
            element: Box::new(move |x, at| {
                let first = if self.is_depthwise { at[3] } else { 0 };
                Sum::of(self.meetings(2, &at[1..]).into_iter().flat_map(|[row, column]| {
                    (0..self.depth()).map(move |channel| {
                        x[0].get(&[at[0], row[0], column[0], first + channel])
                            * x[1].get(&[at[3], row[1], column[1], channel])
                    })
                }))
            }),
            operations: 2 * batch * self.along_an_axis().count().pow(2) * filters * self.depth(),
            unread: 0,
        }
    }

    /// The gradient of one operand, whose values are never read. The layer is not depthwise.
    fn gradient(self, of: usize) -> Case {
        let mut case = self.forward();
        let cotangent = [self.batch, self.outputs(), self.outputs(), self.filters];
        case.operands.push(Pattern::noise(&cotangent, self.dtype, &mut seeded()));
        Case {
            problem: format!("{}, of {}", case.problem, ["input", "weight"][of]),
            call: Box::new(move |x| {
                let (_, gradients) = vjp(|x: &Vec<Array>| self.apply(&x[0], &x[1]), &x[..2].to_vec(), &x[2])?;
                Ok(gradients[of].clone())
            }),
            unread: case.operands[of].bytes(),
            ..case
        }
    }

    pub fn input_gradient(self) -> Case {
        Case {
            element: Box::new(move |x, at| {
                Sum::of(self.meetings(0, &at[1..]).into_iter().flat_map(|[row, column]| {
                    (0..self.filters).map(move |filter| {
                        x[2].get(&[at[0], row[2], column[2], filter])
                            * x[1].get(&[filter, row[1], column[1], at[3]])
                    })
                }))
            }),
            ..self.gradient(0)
        }
    }

    pub fn weight_gradient(self) -> Case {
        Case {
            element: Box::new(move |x, at| {
                Sum::of(self.meetings(1, &at[1..]).into_iter().flat_map(|[row, column]| {
                    (0..self.batch).map(move |image| {
                        x[2].get(&[image, row[2], column[2], at[0]])
                            * x[0].get(&[image, row[0], column[0], at[3]])
                    })
                }))
            }),
            ..self.gradient(1)
        }
    }
}
