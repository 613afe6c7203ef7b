"""Different optimizers for different parameters."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import core as mx
from ..utils import tree_flatten, tree_map, tree_map_with_path, tree_unflatten
from .base import Optimizer, State

__all__ = ["MultiOptimizer"]


class MultiOptimizer(Optimizer):
    """Gives each parameter to the first optimizer whose `filter(path, array)` is true. The last needs no filter."""

    def __init__(
        self, optimizers: Sequence[Optimizer], filters: Sequence[Callable[[str, mx.array], bool]] = ()
    ) -> None:
        super().__init__()
        needed = len(optimizers) - 1
        self._require(len(filters) == needed, f"{len(optimizers)} optimizers need {needed} filters", len(filters))
        self.optimizers = list(optimizers)
        self.filters: list[Callable[[str, mx.array], bool]] = [*filters, lambda _path, _array: True]

    def _shares(self, tree: State) -> list[dict[str, mx.array]]:
        """The leaves that belong to each optimizer, by their paths."""
        shares: list[dict[str, mx.array]] = [{} for _ in self.optimizers]
        for path, leaf in tree_flatten(tree):
            next(share for share, takes in zip(shares, self.filters) if takes(path, leaf))[path] = leaf
        return shares

    def init(self, parameters: State) -> None:
        """Has each optimizer make the state of its share of the parameters."""
        for optimizer, share in zip(self.optimizers, self._shares(parameters)):
            optimizer.init(_tree(share))

    def apply_gradients(self, gradients: State, parameters: State) -> State:
        """Has each optimizer take a step on its share, and joins the new parameters in a tree like `gradients`."""
        by_path = dict(tree_flatten(tree_map(lambda _, parameter: parameter, gradients, parameters)))
        for optimizer, share in zip(self.optimizers, self._shares(gradients)):
            own = {path: by_path[path] for path in share}
            tree_flatten(optimizer.apply_gradients(_tree(share), _tree(own)), destination=by_path)
        updated: State = tree_map_with_path(lambda path, _: by_path[path], gradients)
        return updated

    @property
    def state(self) -> State:
        """The state of each optimizer, in a list under "states"."""
        return {"states": [optimizer.state for optimizer in self.optimizers]}

    @state.setter
    def state(self, state: State) -> None:
        states = state.get("states", ())
        self._require(len(states) == len(self.optimizers), f"needs {len(self.optimizers)} states", len(states))
        for optimizer, own in zip(self.optimizers, states):
            optimizer.state = own

    @property
    def step(self) -> mx.array:
        """How many updates have been made, as the first optimizer counts them."""
        return self.optimizers[0].step

    @property
    def learning_rate(self) -> mx.array:
        """The rate of the first optimizer. Setting it sets those of all."""
        return self.optimizers[0].learning_rate

    @learning_rate.setter
    def learning_rate(self, learning_rate: float | mx.array) -> None:
        for optimizer in self.optimizers:
            optimizer.learning_rate = learning_rate


def _tree(leaves: dict[str, mx.array]) -> Any:
    return tree_unflatten(leaves) if leaves else {}
