"""Subscripts, scatters and sorts, against NumPy."""

import numpy as np
import pytest
import wootz.core as mx
from draws import DTYPES, INTEGERS, REALS, Draw, seeds, to_numpy


def random_subscript(d, shape):
    """A subscript of NumPy's, with every kind of entry, and every index in range."""
    common = d.shape(ranks=(0, 1, 1, 2), lengths=(0, 1, 2, 3, 3, 7))
    mask_count = common[-1] if common else None  # a mask broadcasts as a vector of its true entries' places
    entries, axis = [], 0
    while axis < len(shape) and d.random() < 0.9:
        length, kind = shape[axis], d.choice(["slice", "slice", "int", "array", "array", "mask", "ellipsis"])
        covered = shape[axis : axis + d.choice((1, 1, 2))]
        axis += 1
        if kind == "ellipsis" and not any(entry is ... for entry in entries):
            entries.append(...)
            named = axis - 1 + (skipped := d.randint(0, len(shape) - axis + 1))
            return tuple(entries + [slice(None, None, -1) if skipped else slice(None)] * (len(shape) - named))
        if kind == "mask" and mask_count is not None and mask_count <= (size := int(np.prod(covered))):
            entries.append(np.isin(np.arange(size), d.sample(range(size), mask_count)).reshape(covered))
            axis += len(covered) - 1
        elif kind == "int" and length:
            entries.append(d.randrange(-length, length))
        elif kind == "array" and length:
            dtype, own = d.choice(INTEGERS), tuple(d.choice((n, n, 1)) for n in common[d.randint(0, len(common)) :])
            places = d.choices(range(0 if dtype[0] == "u" else -length, length), k=int(np.prod(own)))
            entries.append(np.array(places, dtype).reshape(own[::-1]).T)
        else:
            start, stop = (d.choice((None, d.randint(-length - 2, length + 2))) for _ in range(2))
            entries.append(slice(start, stop, d.choice((None, None, 2, 3, -1, -2))))
        if d.random() < 0.15:
            entries.append(None)
    return tuple(entries)


def cases(name, count, dtypes):
    """An array and a subscript in wootz, and the same in NumPy. Index arrays come as NumPy's, ours or lists."""
    for seed in seeds(count):
        draws = [Draw(lib, name, seed) for lib in (mx, np)]
        a, x = (d.array(d.shape(ranks=(1, 2, 3, 4), lengths=(0, 1, 2, 3, 4, 4, 6, 8)), dtypes) for d in draws)
        key = random_subscript(d := draws[0], x.shape)

        def converted(entry, d=d):
            forms = [np.asarray, mx.array, *[np.ndarray.tolist] * (entry.ndim > 0 and entry.size > 0)]
            return d.choice(forms)(entry)

        # Which duplicate wins in NumPy depends on the order of an index array in memory.
        keys = (
            tuple(form(e) if isinstance(e, np.ndarray) else e for e in key) for form in (converted, np.ndarray.copy)
        )
        yield d, a, next(keys), np.array(x), next(keys)


def check(got, want, note=None):
    np.testing.assert_array_equal(np.asarray(got), want, strict=True, err_msg=str(note))


NUMPY_DTYPES = ["bool_", "uint8", "int16", "int64", "float16", "float32", "float64", "complex64"]


def values_for(d, x, key):
    shape = x[key].shape
    shape = tuple(d.choice((n, n, n, 1)) for n in shape[d.choice((0, 0, d.randint(0, len(shape)))) :])
    return d.values(shape, "bool_" if x.dtype == bool else x.dtype.name, False)


def test_reading():
    for _, a, ours, x, key in cases("read", 1500, NUMPY_DTYPES):
        check(a[ours], x[key], key)


def test_assigning():
    for d, a, ours, x, key in cases("assign", 1500, NUMPY_DTYPES):
        values = values_for(d, x, key)
        if len(key) == 1 and getattr(key[0], "dtype", None) == np.bool_:
            values = np.broadcast_to(values, x[key].shape)  # through a lone mask, a single row is not repeated
        a[ours] = x[key] = values
        check(a, x, key)


@pytest.mark.parametrize("name", ["add", "subtract", "multiply", "maximum", "minimum"])
def test_every_duplicate_counts_in_at(name):
    dtypes = (
        ["uint8", "int32", "int64"] + ["float32", "complex64"] * (name != "multiply") + ["bool_"] * (name[0] != "s")
    )
    for d, a, ours, x, key in cases(name, 400, dtypes):
        values = values_for(d, x, key)
        got = getattr(a.at[ours], name)(values)
        getattr(np, name).at(x, key, np.broadcast_to(values, x[key].shape))
        check(got, x, key)


@pytest.mark.parametrize("start", [0, 1])
def test_a_dynamic_update_that_lacks_the_indexed_axis_is_one_entry_of_it(start):
    want = np.zeros((2, 3, 2), np.float32)
    want[:, start] = [7, 8]
    check(mx.slice_update(mx.zeros((2, 3, 2)), mx.array([7, 8]), mx.array([start]), [1]), want)


def test_an_empty_list_selects_nothing():
    assert mx.ones((2, 3))[[]].shape == (0, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, mx.compile])
@pytest.mark.parametrize("use", [lambda x, i: x[i], lambda x, i: (mx.take(x, i, 0) * 2).T, lambda x, i: x.at[i].add(1)])
def test_an_empty_result_checks_indices_that_are_yet_to_be_computed(use, wrap):
    f, table = wrap(use), mx.ones((3, 0))
    mx.eval(f(table, mx.arange(3)))
    with pytest.raises(IndexError, match="index 3"):
        mx.eval(f(table, mx.arange(3) + 1))


def test_division_rounds_once_and_integers_toward_zero():
    assert mx.array([7, -7, 7, 2**40 + 1]).at[[0, 1, 2, 2]].divide(2).tolist() == [3, -3, 1, 2**40 + 1]
    x = np.arange(1, 200, dtype=np.float32)
    check(mx.array(x).at[np.arange(199)].divide(7), x / np.float32(7))


def test_divisors_keep_their_fractions_and_their_product_its_range():
    assert mx.array([100, -99, 2**60 + 1]).at[[0, 1]].divide(mx.array([0.5, 2.5])).tolist() == [200, -39, 2**60 + 1]
    assert mx.array([2.0**-100, 0]).at[[0, 1] * 200].divide(0.5).tolist() == [2.0**100, 0]


@pytest.mark.parametrize(
    "start, divisors",
    [(1e-30, [0.9] * 1000), (1e38, [1.4] * 400), (1e38, [1e37] * 2), (1e-37, [-1e-37, 1e-37]), (3, [1e30] * 20)]
    + [(3, [1e30] * 12 + [1e-30] * 12), (3, [1.4, 1.4, 0.51] * 500), (3, [0, 2]), (3, [-np.inf, 2])],
)
def test_a_quotient_is_right_wherever_the_product_of_its_divisors_lies(start, divisors):
    x, divisors = np.float32([start, -np.inf]), np.float32(divisors)
    quotient = mx.array(x).at[[0] * len(divisors)].divide(mx.array(divisors))
    assert "float64" not in mx.explain(quotient)
    with np.errstate(all="ignore"):
        want = np.prod(np.sign(divisors[divisors != 0])) * x[0] / 2 ** np.log2(np.abs(np.float64(divisors))).sum()
    np.testing.assert_allclose(quotient, np.float32([want, -np.inf]), rtol=len(divisors) * 2.0**-23)


@pytest.mark.parametrize("key", [slice(1, 2), [1], [1, 1]])
def test_a_complex_division_leaves_infinities_elsewhere_alone(key):
    x = [complex("inf+1j"), 8j, complex("2-infj")]
    assert mx.array(x).at[key].divide(2).tolist() == [x[0], 2j if key == [1, 1] else 4j, x[2]]


def test_a_list_of_divisors_keeps_its_fractions():
    assert mx.array([100, 7]).at[[0, 1]].divide([0.5, 2]).tolist() == [200, 3]


@pytest.mark.parametrize("key", [slice(2), [0, 1]])
@pytest.mark.parametrize("name", ["maximum", "minimum"])
def test_both_sides_of_a_tie_get_the_gradient(name, key):
    gradients = mx.grad(lambda a, v: getattr(a.at[key], name)(v).sum(), (0, 1))(mx.ones(3), mx.ones(2))
    assert [gradient.tolist() for gradient in gradients] == [[1, 1, 1], [1, 1]]


@pytest.mark.parametrize("dtype", [mx.float16, mx.bfloat16, mx.float32])
def test_nan_spreads_through_extremes(dtype):
    a, updates = mx.array([mx.nan, 1, 1, 1], dtype), mx.array([5, mx.nan, 5, -5], dtype)
    check(a.at[[0, 1, 1, 2]].maximum(updates).astype(mx.float32), np.float32([np.nan, np.nan, 1, 1]))
    check(a.at[[0, 1, 1, 2]].minimum(updates).astype(mx.float32), np.float32([np.nan, np.nan, -5, 1]))


@pytest.mark.parametrize("targets, width", [(3, 1), (50_000, 1), (700, 40)])
def test_twenty_colliding_scatters_give_the_same_bits(targets, width):
    rng = np.random.default_rng(0)
    indices = np.minimum(rng.zipf(1.2, 400_000 // width) - 1, targets - 1)
    updates = rng.normal(size=(len(indices), width)).astype(np.float32)
    arguments = mx.array(indices), mx.array(updates)
    runs = [np.asarray(mx.zeros((targets, width)).at[arguments[0]].add(arguments[1])) for _ in range(20)]
    assert len({run.tobytes() for run in runs}) == 1
    np.add.at(want := np.zeros((targets, width)), indices, updates)
    counts = np.bincount(indices, minlength=targets)[:, None]
    assert (abs(runs[0] - want) <= 2.0**-22 * counts).all()


def test_a_long_stream_of_scalars_is_applied_in_order():
    random = np.random.default_rng(0)
    places, updates = random.integers(-70_000, 70_000, 600_011), random.integers(-9, 9, 600_011).astype(np.float32)
    for step in 1, -1:
        i, u = mx.array(places)[::step], mx.array(updates)[::step]
        assigned, sums, want = mx.zeros(70_000), mx.zeros(70_000).at[i].add(u), np.zeros(70_000, np.float32)
        assigned[i], want[places[::step]] = u, updates[::step]
        np.testing.assert_array_equal(np.array(assigned), want)
        np.testing.assert_array_equal(np.array(sums), np.bincount(places % 70_000, updates, 70_000))


def test_a_mask_takes_rows_in_order_and_needs_enough_of_them():
    a = mx.zeros((4, 2), mx.int32)
    a[[True, False, True, False]] = mx.arange(6).reshape(3, 2)
    a[mx.zeros(4, mx.bool_)] = mx.zeros((0, 2))
    assert a.tolist() == [[0, 1], [0, 0], [2, 3], [0, 0]]
    for rows in 0, 1:
        b = mx.array(a)
        b[[True, False, True, False]] = mx.ones((rows, 2))
        with pytest.raises(RuntimeError, match="fewer rows"):
            mx.eval(b)
    with pytest.raises(ValueError, match=r"mask of shape \(3,?\)"):
        a[[True, False, True]]


OUT_OF_RANGE = {
    "read": lambda a, i: a[:, i],
    "read two": lambda a, i: a[mx.zeros_like(i), i],
    "take": lambda a, i: mx.take(a, i, 1),
    "take_along_axis": lambda a, i: mx.take_along_axis(a, i[None], 1),
    "put_along_axis": lambda a, i: mx.put_along_axis(a, i[None], 1, 1),
    "add": lambda a, i: a.at[:, i].add(1),
    "maximum": lambda a, i: a.at[1, i].maximum(9),
    "slice": lambda a, i: mx.slice(a, i[1:2], [1], [2, 1]),
    "slice_update": lambda a, i: mx.slice_update(a, mx.ones((2, 1)), i[1:2], [1]),
    "gradient": lambda a, i: mx.grad(lambda a: a[:, i].sum())(a),
    "vmap": lambda a, i: mx.vmap(lambda a: a[:, i])(mx.stack([a, a])),
}


@pytest.mark.parametrize("name", OUT_OF_RANGE)
@pytest.mark.parametrize("bad", [3, -4, 2**40])
def test_a_bad_index_names_itself_and_harms_nothing(name, bad):
    a = mx.arange(6.0).reshape(2, 3)
    result = OUT_OF_RANGE[name](a, mx.array([0, bad, 1]) + 0)
    for _ in range(2):
        with pytest.raises(IndexError, match=f"index {bad} is out of range for axis 1 of size 3"):
            mx.eval(result + 1)
    assert a.tolist() == [[0, 1, 2], [3, 4, 5]]


@pytest.mark.parametrize("form", [list, np.array, mx.array])
def test_a_bad_assignment_keeps_the_array(form):
    a = mx.arange(4)
    with pytest.raises(IndexError, match="index 4 is out of range for axis 0 of size 4"):
        a[form([1, 4])] = 9
    assert a.tolist() == [0, 1, 2, 3]


def test_a_dynamic_window_must_fit_whole():
    with pytest.raises(IndexError, match="index 3 .* size 4, as 2 entries"):
        mx.eval(mx.slice(mx.arange(4), mx.array([3]), [0], [2]))
    with pytest.raises(IndexError, match="index -1"):
        mx.eval(mx.slice(mx.arange(4), mx.array([-1]), [0], [1]))


def test_an_array_that_nothing_else_holds_is_updated_in_place():
    cache = mx.zeros((1000, 64)) + 1
    mx.eval(cache)
    cache[mx.array([3, 5])] = 2
    assert "in place" in str(mx.explain(cache)).splitlines()[-3]
    held = mx.array(cache)
    cache[mx.array([4])] = 3
    assert cache[2:6, 0].tolist() == [1, 2, 3, 2] and held[2:6, 0].tolist() == [1, 2, 1, 2]


@pytest.mark.parametrize(
    "statement",
    ["x[3] += 1", "x[3] = x[2]", "x[1:4] = x[2:5] * 2", "x[3] = x[2] @ x[4:8].T", "x[3] = x[3, ::-1]", "x[:, 1] /= 2"],
)
def test_a_part_that_is_computed_from_its_own_array_is_updated_in_place(statement):
    want = np.arange(64.0, dtype=np.float32).reshape(16, 4)
    names = {"x": mx.array(want)}
    exec(statement, names)  # noqa: S102
    exec(statement, {"x": want})  # noqa: S102
    assert "in place" in mx.explain(names["x"]) and "(16, 4)" not in mx.explain(names["x"])
    check(names["x"], want)


def test_dividing_a_slice_touches_nothing_else():
    x = mx.array(np.ones((16, 4), np.float32)).at[3].divide(3)
    assert not any(word in mx.explain(x) for word in ("(16, 4)", "float64"))
    assert x[2:5, 0].tolist() == [1, np.float32(1) / 3, 1]


def test_sorts_are_stable_with_nan_last():
    for seed in seeds(300):
        d = Draw(mx, "sort", seed)
        a = d.array(d.shape(ranks=(1, 2, 3), lengths=(0, 1, 2, 5, 17, 70)), DTYPES, special=True)
        x, axis = to_numpy(mx, a), d.randrange(-a.ndim, a.ndim)
        order = np.argsort(x, axis, kind="stable")
        check(mx.argsort(a, axis), order.astype(np.uint32), d.log)
        assert to_numpy(mx, mx.sort(a, axis)).tobytes() == np.take_along_axis(x, order, axis).tobytes(), d.log


def test_partitions_and_topk():
    for seed in seeds(200):
        d = Draw(mx, "partition", seed)
        a = d.array((3, d.choice((1, 2, 9, 300))), REALS, special=True)
        ordered, kth = np.sort(to_numpy(mx, a)), d.randrange(a.shape[1])
        parted = to_numpy(mx, mx.partition(a, kth))
        check(to_numpy(mx, mx.take_along_axis(a, mx.argpartition(a, kth), 1)), parted)
        for part in slice(kth), slice(kth, kth + 1), slice(kth + 1, None):
            check(np.sort(parted[:, part]), ordered[:, part], d.log)
        check(np.sort(to_numpy(mx, mx.topk(a.T, kth, 0)).T), ordered[:, a.shape[1] - kth :], d.log)


def test_indices_are_checked_though_nothing_is_selected():
    table, good, bad = mx.zeros((3, 0)), mx.array([2, -3]), mx.array([3])
    for select in lambda i: table[i], lambda i: table.at[i].add(1), lambda i: mx.ones((3, 2)).at[i, :0].add(1):
        mx.eval(select(good))
        with pytest.raises(IndexError, match="index 3 "):
            mx.eval(select(bad))
