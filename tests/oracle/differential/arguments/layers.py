"""Convolutions and `fast`."""

from draws import FLOATS

from .common import MOSTLY_FLOATS, anything, flag, places


def convolution(ranks, transposed=False, general=False):
    def draw(d):
        rank = d.choice(ranks)

        def setting(*usual):
            values = tuple(d.choice((0, -1) if d.random() < 0.02 else usual) for _ in range(rank))
            return values[0] if rank == 1 or d.random() < 0.5 else values

        groups, channels, filters = d.one_of(1, 1, 1, 2, 3), d.choice((1, 2, 3, 8)), d.choice((1, 2, 3, 8))
        found = groups * channels + (d.random() < 0.03)
        x = d.array((d.choice((0, 1, 2, 2, 3)), *d.shape([rank], (1, 3, 4, 5, 6, 7)), found), MOSTLY_FLOATS)
        w = d.array((groups * filters, *d.shape([rank], [0] + [1, 2, 3] * 10), channels), MOSTLY_FLOATS)
        stride, padding, dilation = setting(1, 1, 2, 3), setting(0, 1, 2), setting(1, 1, 2)
        if general:
            uneven = tuple(list(d.shape([rank], (-1, 0, 1, 2))) for _ in range(2))
            return x, w, stride, d.choice((padding, uneven)), dilation, setting(1, 1, 2), groups, flag(d)
        return x, w, stride, padding, dilation, *[setting(0, 1, 3)] * transposed, groups

    return draw


def convolve(d):
    a, v = (d.array(d.shape(ranks=[1] * 15 + [0, 2]), MOSTLY_FLOATS) for _ in range(2))
    return a, v, d.one_of("full", "same", "same", "valid", "circular")


def attention(d, dtypes=MOSTLY_FLOATS):
    batch, key_heads, group, depth, width = (d.one_of(1, 2, 3) for _ in range(5))
    queries, keys = (d.one_of(1, 2, 5, 17, 50) for _ in range(2))
    heads, dtypes = key_heads * group, [d.one_of(*dtypes)]
    scores = (batch, heads, queries, keys)
    shapes = (batch, heads, queries, depth), (batch, key_heads, keys, depth), (batch, key_heads, keys, width)
    options = {"scale": d.one_of(0.25, 0.125), "window_size": d.one_of(-1, -1, 1, 3, 20), "force_fused": False}
    kept = d.array([d.choice((length, length, 1)) for length in scores], ["bool_"])
    options["mask"] = d.choice((None, "causal", kept, d.array(scores[d.randint(0, 3) :], dtypes)))
    options["sinks"] = d.choice((None, None, d.array([heads], dtypes)))
    return *(d.array(shape, dtypes) for shape in shapes), options


def rope(d, dtypes=MOSTLY_FLOATS):
    shape, dims = (*d.shape(ranks=(2, 3, 4), lengths=(1, 2, 3, 5)), d.one_of(8, 9, 16)), d.one_of(2, 4, 8)
    offset = d.one_of(0, 3, -2, d.lib.array(5), d.lib.arange(shape[0]))
    options = {"traditional": flag(d), "scale": d.one_of(1.0, 0.25), "offset": offset}
    options |= d.one_of({"base": 10_000.0}, {"base": 3.0}, {"base": None, "freqs": d.lib.arange(dims // 2) + 1.5})
    return d.array(shape, dtypes), dims, options


def cross_entropy(d):
    logits = anything(d, d.shape(ranks=(0, 1, 2, 2, 3, 3)), MOSTLY_FLOATS)
    return logits, places(d, logits.shape[:-1], (logits.shape or [1])[-1], False)


def norm(vectors):
    def draw(d):
        x = d.array(dtypes=MOSTLY_FLOATS)
        shape = x.shape[-1:] if d.random() < 0.95 else d.shape()
        return x, *(d.choice((None, d.array(shape, d.dtypes[:1] * 8 + FLOATS))) for _ in range(vectors)), 0.125

    return draw


TABLE = {
    **{f"conv{rank}d": convolution([rank]) for rank in (1, 2, 3)},
    **{f"conv_transpose{rank}d": convolution([rank], transposed=True) for rank in (1, 2, 3)},
    "conv_general": convolution([1, 2, 3], general=True),
    "convolve": convolve,
    "fast.scaled_dot_product_attention": attention,
    "fast.rope": rope,
    "fast.cross_entropy": cross_entropy,
    "fast.rms_norm": norm(1),
    "fast.layer_norm": norm(2),
}
