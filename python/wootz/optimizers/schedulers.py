"""Schedules: functions from the number of updates so far to a setting, such as a learning rate."""

import math
from collections.abc import Callable, Sequence
from typing import Any

from .. import core as mx

__all__ = ["cosine_decay", "exponential_decay", "join_schedules", "linear_schedule", "step_decay"]

#: An optimizer passes the step as an array, so that a compiled update follows the schedule. An int works too.
Schedule = Callable[[Any], Any]


def _check_steps(op: str, name: str, steps: int) -> None:
    if steps < 1:
        raise ValueError(f"[{op}] {name} must be at least 1, not {steps}")


def exponential_decay(init: float, decay_rate: float) -> Schedule:
    """Starts at `init`, and is multiplied by `decay_rate` at every step."""
    return lambda step: init * decay_rate**step


def step_decay(init: float, decay_rate: float, step_size: int) -> Schedule:
    """Starts at `init`, and is multiplied by `decay_rate` after every `step_size` steps."""
    _check_steps("step_decay", "step_size", step_size)
    return lambda step: init * decay_rate ** (step // step_size)


def cosine_decay(init: float, decay_steps: int, end: float = 0.0) -> Schedule:
    """Goes from `init` to `end` along half a cosine wave of `decay_steps` steps, and stays there."""
    _check_steps("cosine_decay", "decay_steps", decay_steps)
    return lambda step: end + (init - end) / 2 * (1 + mx.cos(math.pi / decay_steps * mx.minimum(step, decay_steps)))


def linear_schedule(init: float, end: float, steps: int) -> Schedule:
    """Goes straight from `init` to `end` in `steps` steps, and stays there."""
    _check_steps("linear_schedule", "steps", steps)
    return lambda step: mx.minimum(step, steps) * ((end - init) / steps) + init


def join_schedules(schedules: Sequence[Schedule], boundaries: Sequence[int]) -> Schedule:
    """Changes to the next schedule at each boundary. Each counts its steps from where it starts."""
    if len(boundaries) != len(schedules) - 1:
        counts = f"{len(schedules)} schedules and {len(boundaries)} boundaries"
        raise ValueError(f"[join_schedules] needs one schedule more than boundaries, but got {counts}")

    def joined(step: Any) -> Any:
        value = schedules[0](step)
        for boundary, schedule in zip(boundaries, schedules[1:]):
            value = mx.where(step < boundary, value, schedule(step - boundary))
        return value

    return joined
