"""Makes the same calls in both libraries, and finds those whose outcomes differ."""

import re

import wootz.core

from .arguments import SAME_AS
from .calls import Call
from .outcomes import NOT_RUN, Raised, difference
from .tolerances import ULPS

BAD_INDEX = re.compile(r"index -?\d+ |every index is out of range")


class Trial:
    """A call in wootz, and both outcomes. `op` is the function's name, even if a method or an operator was called."""

    def __init__(self, server, name, seed):
        self.server, self.call, self.op = server, Call(wootz.core, name, seed), SAME_AS.get(name, name)
        self.ours, self.theirs = self.call.outcome(), NOT_RUN

    def __repr__(self):
        return f"{self.call}\n    {self.difference()}"

    def has_bad_index(self):
        """With one, MLX reads or writes stray memory, which would spoil its later answers."""
        return isinstance(self.ours, Raised) and self.ours.kind == "IndexError" and BAD_INDEX.search(self.ours.message)

    def difference(self):
        return difference(self.ours, self.theirs, ULPS.get(self.op, 0))

    def agrees_with(self, **stand_ins):
        """Whether wootz gave, within one more rounding, the values that MLX gives with those dtypes replaced."""
        [theirs] = self.server.outcomes(self.call.name, [self.call.seed], stand_ins)
        return not difference(self.ours, theirs, ULPS.get(self.op, 0) + 0.5, dtypes=False)


def run(server, name, seeds):
    """A trial for each seed."""
    trials = [Trial(server, name, seed) for seed in seeds]
    safe = [trial for trial in trials if not trial.has_bad_index()]
    for trial, theirs in zip(safe, server.outcomes(name, [trial.call.seed for trial in safe])):
        trial.theirs = theirs
    return trials
