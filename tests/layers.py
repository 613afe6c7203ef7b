"""Seeded random convolutions, for the tests that compare with other libraries."""

from dataclasses import dataclass

KINDS = ["any", "pointwise", "patches"]


@dataclass
class Layer:
    """The shapes of the operands of `conv_general`, and its other arguments."""

    input: tuple
    weight: tuple
    settings: dict

    def operands(self, d, dtypes):
        return [d.array(self.input, dtypes), d.array(self.weight, dtypes)]

    def of(self, mx):
        return lambda x, w: mx.conv_general(x, w, **self.settings)


def any_axis(d, kind):
    """The input's length, the taps, stride, padding before and after, and both dilations."""
    if kind == "pointwise":
        return d.randint(1, 6), 1, d.choice((1, 1, 2, 3)), 0, d.choice((0, 0, 0, -1)), d.choice((1, 2)), 1
    taps = d.randint(1, 4)
    if kind == "patches":
        return taps * d.randint(1, 3) + d.choice((0, 0, 0, 1)), taps, taps, 0, 0, 1, 1
    stride, dilation, spread = (d.choice((1, 1, 1, 2, 3)) for _ in range(3))
    return d.randint(1, 9), taps, stride, d.randint(-1, 4), d.randint(-1, 4), dilation, spread


def any_layer(d, kind, grouped_ranks=(1, 2, 3), ranks=(1, 2, 2, 3)):
    """A layer whose filter fits. The kinds "pointwise" and "patches" mostly become simpler problems."""
    rank, axes = d.choice(ranks), []
    while len(axes) < rank:
        length, taps, _, before, after, dilation, spread = axis = any_axis(d, kind)
        if (length - 1) * spread + before + after >= (taps - 1) * dilation:
            axes.append(axis)
    lengths, taps, stride, before, after, dilation, spread = map(list, zip(*axes))
    groups = d.choice((1, 1, 2, 5) if kind == "any" else (1, 1, 1, 1, 2)) if rank in grouped_ranks else 1
    channels, filters = (d.choice((1, 1, 2, 3, 4, 8, 17)) for _ in range(2))
    settings = dict(stride=stride, padding=(before, after), kernel_dilation=dilation, input_dilation=spread)
    settings |= dict(groups=groups, flip=d.random() < 0.3)
    return d.noted(Layer((d.randint(1, 3), *lengths, groups * channels), (groups * filters, *taps, channels), settings))
