"""Arrays as Python objects: rebinding, protocols, devices and laziness."""

import copy
import pickle
import weakref

import pytest
import wootz.core as mx
from draws import DTYPES


def test_updates_rebind_the_object_and_leave_its_old_value_alone():
    a = alias = mx.array([[1, 2], [3, 4]])
    row, duplicate, pending = a[0], mx.array(a), a * 10
    a[0] = [7, 8]
    a[1][0] = 99  # changes only a temporary
    a += a
    assert a is alias and a.tolist() == [[14, 16], [6, 8]]
    assert (row.tolist(), duplicate.tolist(), pending.tolist()) == ([1, 2], [[1, 2], [3, 4]], [[10, 20], [30, 40]])
    a *= 0.5
    a @= mx.ones(2)
    assert (alias.dtype, alias.tolist()) == (mx.float32, [15, 7])


def test_comparing_with_other_objects():
    a = mx.array([1, 2])
    assert (a == None) is False and (a != None) is True
    assert (a == [1, 3]).tolist() == [True, False]
    assert {a: 1}[a] == 1 and weakref.ref(a)() is a


def test_numbers_may_stand_left_of_any_operator():
    a = mx.array([1, 2], mx.uint8)
    results = [3 & a, 4 | a, 3 ^ a, 1 << a, 8 >> a]
    assert [result.tolist() for result in results] == [[1, 2], [5, 6], [2, 1], [2, 4], [4, 2]]
    assert {result.dtype for result in results} == {mx.uint8}


def test_the_widest_integers_survive():
    assert mx.array([2**64 - 1], mx.uint64).tolist() == [2**64 - 1]
    assert mx.array([-(2**63), 1]).tolist() == [-(2**63), 1]
    assert mx.arange(3)[-(10**30) : 10**30].tolist() == [0, 1, 2]


@pytest.mark.parametrize("dtype", DTYPES)
def test_pickles_and_copies(dtype):
    whole = mx.arange(6).reshape(2, 3).astype(getattr(mx, dtype))
    for a in whole.T, whole[0, 1], whole[:0]:
        for other in pickle.loads(pickle.dumps(a)), copy.copy(a), copy.deepcopy(a):
            assert other is not a and (other.dtype, other.shape, other.tolist()) == (a.dtype, a.shape, a.tolist())
    assert pickle.loads(pickle.dumps(whole.dtype)) is whole.dtype is copy.deepcopy(whole.dtype)


def test_eval_finds_the_arrays_of_any_tree():
    a, b = mx.arange(3) + 1, mx.arange(3) * 2
    tree = [{"a": a}, None, "text"]
    tree.append(tree)
    for _ in range(100_000):
        tree = [tree]
    nothing = mx.explain()
    mx.eval(tree)
    assert mx.explain(a) == nothing != mx.explain(b)


def test_explain_shows_an_activation_inside_its_product():
    x = mx.array([[1.0, 2.0], [3.0, 4.0]])
    report = mx.explain(mx.tanh(1 - x @ x.T))
    assert report.count("matmul") == 1 and "tanh" in report and "map " not in report


def test_an_op_runs_where_it_is_sent():
    before, a = mx.default_device(), mx.array([1.0, 2.0])
    for target in mx.cpu, mx.Device(mx.cpu), mx.default_stream(mx.cpu):
        assert "cpu" in mx.explain(mx.exp(a, stream=target))
        with pytest.raises(KeyError), mx.stream(target):
            assert mx.default_device() == mx.cpu
            raise KeyError
        assert mx.default_device() == before
    assert len({mx.cpu, mx.Device(mx.cpu), mx.gpu}) == 2


def test_tf32_is_off_until_it_is_asked_for():
    assert not mx.allow_tf32()
    mx.set_allow_tf32(True)
    try:
        assert mx.allow_tf32()
    finally:
        mx.set_allow_tf32(False)
