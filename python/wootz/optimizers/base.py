"""The base class of optimizers."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar, cast

from .. import core as mx
from .._precision import rounded_like, widened
from ..core._trees import like
from ..nn.layers.base import Module
from ..utils import tree_map
from .schedulers import Schedule

__all__ = ["Optimizer"]

Rate = float | mx.array | Schedule
State = dict[str, Any]
T = TypeVar("T")


class Optimizer:
    """Updates a tree of parameters from their gradients, one array at a time.

    A subclass defines `init_single` and `apply_single`. `schedulers` maps names in the state to functions of the step.
    """

    def __init__(self, schedulers: dict[str, Schedule] | None = None) -> None:
        self._state: State = {"step": mx.array(0, mx.uint64)}
        self._schedulers = dict(schedulers or {})
        self._of_this_step: dict[Hashable, Any] | None = None

    def init_single(self, parameter: mx.array, state: State) -> None:
        """Fills the empty `state` of one parameter."""
        raise NotImplementedError(f"{type(self).__name__} does not define init_single")

    def apply_single(self, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        """The next value of one parameter. It also advances that parameter's `state`."""
        raise NotImplementedError(f"{type(self).__name__} does not define apply_single")

    def init(self, parameters: State) -> None:
        """Makes the state of each parameter that has none yet. The first update does so by itself."""
        self._walk(lambda *_: None, parameters, parameters, self._state)

    def update(self, model: Module, gradients: State) -> None:
        """Takes one step, and puts the new parameters into `model`."""
        model.update(self.apply_gradients(gradients, model))

    def apply_gradients(self, gradients: State, parameters: State) -> State:
        """Takes one step, and returns the new parameters in a tree like `gradients`. `parameters` may hold more."""
        for name, schedule in self._schedulers.items():
            self._state[name] = _as_array(schedule(self.step))
        self._state["step"] = self.step + 1
        self._of_this_step = {}
        try:
            updated: State = self._walk(self.apply_single, gradients, parameters, self._state)
        finally:
            self._of_this_step = None
        return updated

    def _walk(self, visit: Callable[..., Any], gradients: Any, parameters: Any, state: Any) -> Any:
        """Maps `visit(gradient, parameter, state)` over the gradients, and grows the state to their shape."""
        if isinstance(gradients, dict):
            keys: Any = gradients
        elif isinstance(gradients, list | tuple):
            keys = range(len(gradients))
        else:
            if not state:
                self.init_single(parameters, state)
            return visit(gradients, parameters, state)
        results = {}
        for key in keys:
            if isinstance(state, list) and key == len(state):
                state.append({})
            below = state[key] if isinstance(state, list) else state.setdefault(key, {})
            if not below and isinstance(gradients[key], list | tuple):
                below = state[key] = []
            elif isinstance(below, list) and isinstance(gradients[key], dict):
                # `tree_unflatten` makes a list of a dict whose keys are numerals.
                below = state[key] = {str(place): item for place, item in enumerate(below)}
            results[key] = self._walk(visit, gradients[key], parameters[key], below)
        return results if keys is gradients else like(gradients, list(results.values()))

    @property
    def state(self) -> State:
        """The step, the learning rate, and a tree with the state of each parameter. Assign a saved one to resume.

        It is always the same dict, so a compiled function that has captured it sees what is assigned.
        """
        return self._state

    @state.setter
    def state(self, state: State) -> None:
        own = tree_map(lambda leaf: leaf, state)  # so that later steps leave the caller's tree alone
        self._state.clear()
        self._state.update(own)

    @property
    def step(self) -> mx.array:
        """How many updates have been made."""
        step: mx.array = self._state["step"]
        return step

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the latest update. It is an array, so changing it compiles nothing."""
        rate: mx.array = self._state["learning_rate"]
        return rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        self._state["learning_rate"] = mx.array(learning_rate)

    def _maybe_schedule(self, name: str, param: Rate) -> None:
        """Keeps a setting in the state. If it is a function of the step, every update calls it."""
        if callable(param):
            self._schedulers[name] = param
            param = param(self.step)
        self._state[name] = mx.array(param)

    def _once_a_step(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A value that all parameters share. Computed for each of them, it would cost each a kernel."""
        if self._of_this_step is None:
            return compute()
        if name not in self._of_this_step:
            self._of_this_step[name] = compute()
        value: T = self._of_this_step[name]
        return value

    def _decayed(self, parameter: mx.array, weight_decay: float) -> mx.array:
        """The parameter, shrunk in proportion to the learning rate."""
        return parameter * self._once_a_step(("decay", weight_decay), lambda: 1 - self.learning_rate * weight_decay)

    def _require(self, condition: bool, need: str, found: object) -> None:
        if not condition:
            raise ValueError(f"[{type(self).__name__}] {need}, not {found}")


def _as_array(value: float | mx.array) -> mx.array:
    return value if isinstance(value, mx.array) else mx.array(value)


def zero_squares(parameter: mx.array, shape: Sequence[int] | None = None) -> mx.array:
    """The start of a total of squares. Those are divisors, so they are not kept in float16, where 1e-8 is 0."""
    dtype = mx.float32 if parameter.dtype == mx.float16 else parameter.dtype
    return mx.zeros(parameter.shape if shape is None else shape, dtype)


def blend(kept: float | mx.array, average: mx.array, value: mx.array) -> mx.array:
    """The next running average, which keeps the fraction `kept` of itself."""
    return kept * widened(average) + (1 - kept) * value


def remember(state: State, name: str, value: mx.array) -> mx.array:
    """Stores `value` as narrow as the one that it replaces, and returns what the update should go on with."""
    state[name] = rounded_like(value, state[name])
    return widened(state[name])  # going on from the stored value lets one kernel do it all


Rule = TypeVar("Rule", bound=Callable[..., mx.array])


def in_float32(rule: Rule) -> Rule:
    """Makes an `apply_single` compute half types in float32, where 0.999 is not 1 and 1e-8 is not 0."""

    @functools.wraps(rule)
    def apply_single(self: Optimizer, gradient: mx.array, parameter: mx.array, state: State) -> mx.array:
        return rounded_like(rule(self, widened(gradient), widened(parameter), state), parameter)

    return cast(Rule, apply_single)
