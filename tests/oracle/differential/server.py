"""MLX in a process of its own. A call that kills it, or hangs, is one more outcome."""

import contextlib
import os
import pickle
import resource
import signal
import subprocess
import sys
import types
from pathlib import Path

import mlx.core

from .calls import Call
from .outcomes import KILLED, Raised

PATIENCE = 20  # seconds for one call
FINISHED = 64  # the worker's exit status when no request is left


class Server(contextlib.AbstractContextManager):
    def __init__(self):
        command, tests = [sys.executable, "-m", __name__], Path(__file__).parents[2]
        self._process = subprocess.Popen(command, cwd=tests, stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def __exit__(self, *_):
        self._process.communicate()

    def outcomes(self, name, seeds, stand_ins=None):
        """MLX's outcome for each seed. `stand_ins` maps the names of some dtypes to others, to be drawn instead."""
        found = []
        while len(found) < len(seeds):
            if not found or found[-1] is KILLED:
                _send(self._process.stdin, (name, seeds[len(found) :], stand_ins or {}))
            found.append(KILLED if self._process.stdout.read(1) == b"-" else pickle.load(self._process.stdout))
        return found


def _send(file, message, mark=b""):
    file.write(mark + pickle.dumps(message))
    file.flush()


def _outcome(call):
    """MLX refuses many keywords that its `help` shows ("More keywords"). By position, it has an answer to compare."""
    outcome = call.outcome()
    if isinstance(outcome, Raised) and outcome.kind == "TypeError" and call.by_position < call.most_by_position:
        return call.without_needless_keywords().outcome()
    return outcome


def _answer(requests, replies):
    mlx.core.set_default_device(mlx.core.cpu)
    mlx.core.disable_compile()  # or it runs a C++ compiler
    while requests.peek(1):
        name, seeds, stand_ins = pickle.load(requests)
        mx = types.SimpleNamespace(**vars(mlx.core) | {old: getattr(mlx.core, new) for old, new in stand_ins.items()})
        for seed in seeds:
            signal.alarm(PATIENCE)
            _send(replies, _outcome(Call(mx, name, seed)), b"+")
        signal.alarm(0)


def _supervise():
    """Forks a worker, and another whenever one dies. It computes nothing itself, so MLX has no threads."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # LAPACK prints its complaints, and exits
    while os.fork():
        if os.waitstatus_to_exitcode(os.wait()[1]) in (FINISHED, 1):  # or Python raised
            return
        os.write(replies.fileno(), b"-")
    _answer(sys.stdin.buffer, replies)
    os._exit(FINISHED)


if __name__ == "__main__":
    _supervise()
