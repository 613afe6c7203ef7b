"""Seeded random arguments. The same seed gives the same arguments in any library with MLX's interface."""

import math
import os
import random
import zlib

import numpy as np

INTEGERS = ["uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64"]
REALS = ["bool_", *INTEGERS, *FLOATS]
DTYPES = [*REALS, "complex64"]

# For a software adapter, where nearly every draw compiles a shader. So few draws tell nothing about their spread.
IS_QUICK = os.environ.get("WOOTZ_TEST_EFFORT") == "quick"


def seeds(count):
    """`count` seeds, or a fortieth as many under `WOOTZ_TEST_EFFORT=quick`."""
    return range(math.ceil(count / 40) if IS_QUICK else count)


def chosen_seeds(count):
    """Those of `WOOTZ_TEST_SEEDS=start:stop`, or else `seeds(count)`."""
    chosen = os.environ.get("WOOTZ_TEST_SEEDS")
    return range(*map(int, chosen.split(":"))) if chosen else seeds(count)


class Draw(random.Random):
    """Draws arguments for `lib`, and remembers the arrays among them."""

    def __init__(self, lib, name, seed):
        super().__init__(zlib.crc32(name.encode()) + seed)
        self.lib = lib
        self.dtypes = []
        self.log = []
        self.strays = 0  # the indices that were put out of range on purpose

    def noted(self, value):
        self.log.append(value)
        return value

    def one_of(self, *choices):
        return self.noted(self.choice(choices))

    def dtype(self, names=DTYPES):
        return getattr(self.lib, self.one_of(*names))

    def shape(self, ranks=(0, 1, 2, 3), lengths=(0, 1, 1, 2, 2, 3, 3, 3, 4, 4, 5, 5, 17)):
        return tuple(self.choice(lengths) for _ in range(self.choice(ranks)))

    def shape_beside(self, shape):
        """A shape that broadcasts with `shape`, or now and then any."""
        if self.random() < 0.05:
            return self.shape()
        return tuple(self.choice((length, length, 1)) for length in shape[self.randint(0, len(shape)) :])

    def axis(self, rank):
        """An axis, now and then out of range."""
        if rank == 0 or self.random() < 0.05:
            return self.one_of(rank, -rank - 1)
        return self.noted(self.randrange(-rank, rank))

    def axes(self, rank):
        """None, one axis or several."""
        some = [axis - self.choice((0, rank)) for axis in self.sample(range(rank), self.randint(0, rank))]
        return self.one_of(None, self.axis(rank), tuple(some), some)

    def scalar(self, dtypes=DTYPES):
        """A Python number of the kinds of `dtypes`, which fits each of those."""
        return self.one_of(
            True, False, 0, 1, 3, *[0.5, 2.25] * ("float32" in dtypes), *[1.5 - 1j] * ("complex64" in dtypes)
        )

    def values(self, shape, dtype, special):
        """Small multiples of a quarter, whose sums are exact in every dtype."""
        pool = [False, True]
        if dtype in INTEGERS:
            pool = range(0 if dtype.startswith("u") else -6, 7)
        elif dtype != "bool_":
            pool = [quarters / 4 for quarters in range(-12, 13)]
            pool += [math.nan, math.inf, -math.inf, -0.0] * (special and dtype in FLOATS)
        numbers = np.array(self.choices(pool, k=math.prod(shape))).reshape(shape)
        if dtype == "complex64":
            numbers = numbers + 1j * self.values(shape, "float32", False)
        return np.asarray(numbers, "float32" if dtype == "bfloat16" else dtype)

    def array(self, shape=None, dtypes=DTYPES, special=False):
        """An array that may be a transposed, stepped, reversed or broadcast view."""
        shape = self.shape() if shape is None else tuple(shape)
        dtype, view = self.choice(dtypes), self.choice(["plain", "transposed", "stepped", "reversed", "broadcast"])
        stored, seen = {
            "transposed": (shape[::-1], lambda a: a.T),
            "stepped": ([2 * n + 1 for n in shape], lambda a: a[(slice(1, None, 2),) * len(shape)]),
            "reversed": (shape, lambda a: a[(slice(None, None, -1),) * len(shape)]),
            "broadcast": ([self.choice((n, 1)) for n in shape], lambda a: self.lib.broadcast_to(a, shape)),
        }.get(view if shape else "plain", (shape, lambda a: a))
        values = self.values(stored, dtype, special)
        self.dtypes.append(dtype)
        self.log.append(f"{view} {dtype} {shape}")
        return seen(values if self.lib is np else self.lib.array(values, getattr(self.lib, dtype)))

    def subscript(self, shape, arrays=True):
        """A subscript with every index in range."""
        entries, picked = [], self.shape(ranks=(1, 1, 2), lengths=(1, 2, 3))
        for length in shape[: self.randint(0, len(shape))]:
            kinds = ["slice", "slice"] + ["int", *["array", "list"] * arrays] * (length > 0)
            if (kind := self.choice(kinds)) == "slice":
                start, stop = (self.choice((None, self.randint(-length - 2, length + 2))) for _ in range(2))
                entries.append(slice(start, stop, self.choice((None, 1, 2, 3, -1, -2))))
            elif kind == "int":
                entries.append(self.randrange(-length, length))
            else:
                places = np.reshape(self.choices(range(-length, length), k=math.prod(picked)), picked)
                entries.append(places.tolist() if kind == "list" else self.lib.array(places))
        for _ in range(self.choice((0, 0, 1, 2))):
            entries.insert(self.randint(0, len(entries)), None)
        return self.noted(tuple(entries + [...] * self.choice((0, 1))))


def to_numpy(lib, array):
    """The values of an array, those of bfloat16 as float32."""
    return np.array(array.astype(lib.float32) if array.dtype == lib.bfloat16 else array)
