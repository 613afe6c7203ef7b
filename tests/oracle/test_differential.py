"""Every public function gives MLX's values, shapes, dtypes and exception types, but for docs/from-mlx.md.

`WOOTZ_TEST_SEEDS=start:stop` draws other calls, or more. The package `differential` says how they are made.
"""

import functools
import inspect
import re
from pathlib import Path

import mlx.core
import pytest
import wootz.core
from draws import IS_QUICK, chosen_seeds, seeds
from oracle.differential import trials
from oracle.differential.allowances import ALLOWANCES
from oracle.differential.arguments import ARGUMENTS, SAME_AS
from oracle.differential.outcomes import Raised
from oracle.differential.server import Server
from oracle.differential.signatures import documented, find, public_names

USUAL_SEEDS = seeds(100)
SEEDS = chosen_seeds(100)

OUR_OWN = "allow_tf32 set_allow_tf32 explain max_pool avg_pool"
# What takes no drawn arguments, by the file that tests it.
NOT_OPS = {
    "test_transforms.py": "grad value_and_grad vjp jvp vmap",
    "../test_compile.py": "compile enable_compile disable_compile",
    "../test_custom.py": "checkpoint",
    "../test_evaluation.py": """eval async_eval synchronize stream default_device default_stream set_default_stream
        new_stream new_thread_local_stream new_thread_unsafe_stream clear_streams""",
    "../test_memory.py": """clear_cache get_active_memory get_cache_memory get_peak_memory reset_peak_memory
        get_memory_limit set_memory_limit set_cache_limit set_wired_limit get_array_buffer_size""",
    "../test_devices.py": "set_default_device is_available device_count device_info",
    "test_interface.py": """load save savez save_safetensors printoptions get_printoptions set_printoptions
        array.__new__ array.__array_namespace__ fast.metal_kernel""",
    "../test_files.py": "savez_compressed",
    "../test_dlpack.py": "array.__dlpack__ array.__dlpack_device__",
    "../test_array.py": "array.__hash__ array.__reduce__ array.__getstate__ array.__setstate__",
    "../test_errors.py": "array.__delitem__",
    "differential/calls.py": "array.at ArrayAt.__getitem__",
}


@pytest.fixture(scope="module")
def judged():
    """For a name and seeds: the trials that differ without leave, the allowances used, and how many calls answered."""
    with Server() as server:

        @functools.cache
        def judge(name, seeds):
            faults, used, made = [], set(), trials.run(server, name, seeds)
            for trial in filter(trials.Trial.difference, made):
                allowance = next((allowance for allowance in ALLOWANCES if allowance.covers(trial)), None)
                used.add(allowance) if allowance else faults.append(repr(trial))
            return faults, used, sum(not isinstance(trial.ours, Raised) for trial in made)

        yield judge


@pytest.mark.parametrize("name", ARGUMENTS)
def test_call(judged, name):
    faults, _, answered = judged(name, SEEDS)
    assert not faults, f"{len(faults)} calls differ (wootz for MLX):\n" + "\n".join(faults[:20])
    assert IS_QUICK or answered > len(SEEDS) / 10, "nearly every call was refused"


def test_every_public_function_has_arguments():
    untested = set(" ".join([OUR_OWN, *NOT_OPS.values()]).split())
    assert public_names(wootz.core) - untested == set(ARGUMENTS)


@pytest.mark.parametrize("allowance", ALLOWANCES, ids=lambda allowance: allowance.row)
def test_each_allowance_has_its_row_and_still_occurs(judged, allowance):
    assert f"\n| {allowance.row} |" in (Path(__file__).parents[2] / "docs/from-mlx.md").read_text()
    names = (name for name in ARGUMENTS if re.fullmatch(allowance.ops, SAME_AS.get(name, name)))
    if allowance.example:
        name, seed = allowance.example
        assert allowance in judged(name, range(seed, seed + 1))[1]
    elif IS_QUICK:
        pytest.skip("too few draws")
    else:
        assert any(allowance in judged(name, USUAL_SEEDS)[1] for name in names)


def test_mlx_still_refuses_keywords_that_it_documents():
    assert wootz.core.add(a=1, b=2).item() == 3
    with pytest.raises(TypeError):
        mlx.core.add(a=1, b=2)


def shared_functions():
    shared = sorted(public_names(wootz.core) & public_names(mlx.core))
    distributed = [f"distributed.{name}" for name, f in vars(wootz.core.distributed).items() if inspect.isroutine(f)]
    return [name for name in shared + distributed if "._" not in name and documented(name)]


def test_signatures_are_those_in_the_help_of_mlx():
    """wootz may take more arguments and keywords. It shows some defaults as None or `...`; `test_call` checks those."""
    faults = []
    for name in shared_functions():
        ours = list(inspect.signature(find(wootz.core, name)).parameters.values())
        for at, theirs in enumerate(documented(name)):
            if theirs.kind == theirs.KEYWORD_ONLY:
                own = next((p for p in ours if p.name == theirs.name), None)
            else:
                own = ours[at] if at < len(ours) else None
            if not (own and fits(own, theirs)):
                faults.append(f"{name}: {own} for {theirs}")
    assert not faults, "\n".join(faults)
    assert len(shared_functions()) > 250


def fits(own, theirs):
    if theirs.name == "self" or theirs.kind == theirs.POSITIONAL_ONLY:
        return own.kind in (own.POSITIONAL_ONLY, own.POSITIONAL_OR_KEYWORD)
    if own.kind not in (theirs.kind, own.POSITIONAL_OR_KEYWORD):
        return False
    if theirs.kind in (theirs.VAR_POSITIONAL, theirs.VAR_KEYWORD):
        return True
    default = own.default if theirs.default is theirs.empty else eval(theirs.default, vars(wootz.core))
    return own.name == theirs.name and own.default in (None, ..., tuple(default) if default == [] else default)
