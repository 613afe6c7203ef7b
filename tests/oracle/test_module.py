"""Modules as containers, the tree functions, and the signatures of all that training uses."""

import collections
import importlib
import inspect

import pytest
from oracle.layer_calls import table

Pair = collections.namedtuple("Pair", "x y")


def irregular(lib):
    """A class with members of every kind, in every kind of place."""
    nn, normal = lib.nn, lib.normal

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self._private, self.none, self.empty = normal(1), normal(1), None, []
            self.items_ = [1, nn.Linear(1, 2), normal(2), {"x": normal(1), "_y": normal(1), "n": 2}, nn.ReLU(), []]
            self.pair = (normal(1), nn.Linear(1, 1))
            self.named = {"k": nn.Linear(2, 1), "z": 3}
            self._hidden = nn.Linear(1, 1)
            self.stack = nn.Sequential(nn.Dropout(), nn.LayerNorm(2))
            self.count = lib.mx.arange(2)

    return Model


NAMES = dict(M=irregular, Pair=lambda _: Pair)

CALLS = """
repr(M()); M().parameters(); M().trainable_parameters(); M().children(); M().leaf_modules(); list(M().state)
[path for path, _ in M().named_modules()]; [type(m).__name__ for m in M().modules()]
[m.training for m in M().eval().modules()]; [m.training for m in M().eval().train().modules()]
M().freeze().trainable_parameters(); M().freeze(recurse=False).trainable_parameters(); M().freeze().parameters()
M().freeze(keys="bias", strict=True).trainable_parameters(); M().freeze(keys=["a", "x"]).trainable_parameters()
M().freeze().unfreeze().trainable_parameters(); M().freeze().unfreeze(recurse=False).trainable_parameters()
M().freeze().unfreeze(keys="bias").trainable_parameters()
[(m := nn.BatchNorm(2)).unfreeze(), m.trainable_parameters()][1]
M().filter_and_map(lambda m, k, v: "b" not in k and k != "pair", str); M().filter_and_map(M.valid_child_filter, len, lambda *a: M.is_module(a[2]))
M().apply(lambda x: 2 * x).parameters(); nn.Linear(2, 2).apply(mx.zeros_like, lambda m, k, v: k == "bias").parameters()
[(m := M()).set_dtype(mx.float16), m.parameters()]; [(m := M()).set_dtype(mx.int8, None), m.parameters()]
M().update({"a": normal(3), "items_": [{}, {"bias": normal(2)}]}).parameters(); M().update({"q": normal(1)}, strict=False).parameters()
repr(M().update_modules({"items_": [{}, nn.Tanh()], "stack": {"layers": [nn.ReLU()]}})); repr(M().update_modules({"q": nn.ReLU()}, False))
[setattr(m := M(), "a", None), m.a, "a" in m]; [setattr(m := M(), "none", normal(1)), m.none, m["none"]]
[delattr(m := M(), "a"), delattr(m, "none"), hasattr(m, "a"), hasattr(m, "none")]
nn.Linear(1, 1).load_weights([("bias", normal(1)), ("weight", normal(1, 1))]).parameters()
nn.Linear(1, 1).load_weights([("bias", normal(3)), ("q", normal(1))], strict=False).parameters(); nn.ReLU().load_weights([]).parameters()
tree_flatten({"a": [], "b": {}, "c": (1, None), "d": Pair(1, [2]), 3: 4}); tree_flatten(1); tree_flatten([[1]], ".x")
tree_flatten({"a": [1], "b": {"c": 2}}, is_leaf=lambda x: isinstance(x, list)); tree_flatten([1], destination={"a": 0}); tree_flatten([1], destination=[("a", 0)])
tree_unflatten([("", 1)]); tree_unflatten([]); tree_unflatten({"a.2": 1, "a.0.b": 2}); tree_unflatten([("a.2", 1), ("a.b", 2)]); tree_unflatten([("01", 1), ("1", 2)])
tree_map(str, {"a": Pair(1, 2), "b": (1, [None])}); tree_map(max, [1, {"a": 5}], [2, {"a": 3, "b": 0}, 7]); tree_map(len, [(1, 2)], is_leaf=lambda x: type(x) is tuple)
tree_map(mx.negative, nn.Linear(1, 1)); tree_map_with_path(lambda *a: a, {"a": Pair(1, 2), 3: [1]}, path="x"); tree_map_with_path(lambda *a: a, [1], [2]); tree_map_with_path(lambda *a: a, 1)
tree_reduce(max, []); tree_reduce(lambda a, b: a - b, {"a": [1, 2], "b": 4}); tree_reduce(lambda a, b: a + len(b), [(1, 2), (3,)], 0, lambda x: type(x) is tuple)
tree_merge([1, {}], [{}, 2, 3]); tree_merge(Pair(1, {}), Pair({}, 2)); tree_merge({"a": {"b": 1}}, {"a": {"b": 2, "c": 3}}, max); tree_merge({}, {}); tree_merge([1], {"a": 2}, lambda *both: both)
"""

REFUSALS = """
M().q; M().freeze(keys="q", strict=True); M().unfreeze(keys="q", strict=True); M().freeze(keys="bias", recurse=False, strict=True)
M().update({"q": normal(1)}); M().update({"a": 1}); M().update({"a": {"b": normal(1)}}); M().update({"none": normal(1)})
M().update({"items_": [normal(1)]}); M().update({"empty": [normal(1)]}); M().update({"named": {"k": normal(1)}})
M().update_modules({"q": nn.ReLU()}); M().update_modules({"named": {"k": normal(1)}}); M().update_modules({"empty": [nn.ReLU()]})
M().load_weights([]); nn.ReLU().load_weights([("q", normal(1))]); nn.PReLU().load_weights([("weight", normal(2))])
nn.PReLU().load_weights([("weight", 1)]); M().save_weights("weights.txt")
tree_flatten([1], destination=3); tree_map(max, [1, 2], [1]); tree_map(max, {"a": 1}, {}); tree_merge([1], [2])
"""


@pytest.mark.parametrize("call", table(CALLS))
def test_call(same, call):
    same(call, **NAMES)


@pytest.mark.parametrize("call", table(REFUSALS))
def test_refusal(same, call):
    same(call, raises=True, **NAMES)


NOT_BUILT = ["QQLinear"]


def public(owner):
    """The functions and classes that MLX offers in a module, or the members of one of its classes."""
    for name in dir(owner):
        value = getattr(owner, name)
        is_public = name in ("__init__", "__call__") or not (name.startswith("_") or name in NOT_BUILT)
        home = "mlx" if inspect.isclass(owner) else owner.__name__
        is_own = callable(value) and (getattr(value, "__module__", None) or "").startswith(home)
        if is_public and (is_own or isinstance(value, property)):
            yield name, value


def assert_takes_the_same_calls(ours, theirs, name):
    found, wanted = (list(inspect.signature(function).parameters.values()) for function in (ours, theirs))
    assert len(found) == len(wanted), name
    for own, other in zip(found, wanted):
        assert own.kind == other.kind and other.name in (own.name, "_"), name
        if isinstance(other.default, list):
            assert list(own.default) == other.default, name
        elif not callable(other.default):
            assert repr(own.default).rpartition("core.")[2] == repr(other.default).rpartition("core.")[2], name


@pytest.mark.parametrize(
    "module",
    ["nn", "nn.layers.distributed", "nn.losses", "nn.init", "nn.utils", "optimizers", "optimizers.schedulers", "utils"],
)
def test_every_name_exists_with_its_signature(module):
    ours, theirs = (importlib.import_module(f"{package}.{module}") for package in ("wootz", "mlx"))
    names = dict(public(theirs))
    assert names
    for name, wanted in names.items():
        found = getattr(ours, name)
        assert found.__doc__, name
        pairs = [(found, wanted, name)]
        if inspect.isclass(wanted):
            pairs = [(getattr(found, member), value, f"{name}.{member}") for member, value in public(wanted)]
        for own, other, path in pairs:
            if not isinstance(other, property) and path != "BatchNorm.unfreeze":  # which only passes its arguments on
                assert_takes_the_same_calls(own, other, path)
