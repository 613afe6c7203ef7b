"""The example that trains a classifier on scikit-learn's digits."""

import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import wootz.core as mx

EXAMPLE = str(Path(__file__).parents[1] / "examples/digits.py")


@pytest.fixture
def digits(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", [EXAMPLE, *map(str, arguments)])
        runpy.run_path(EXAMPLE, run_name="__main__")
        return capsys.readouterr()

    return run


def test_it_reaches_98_percent_and_a_resumed_run_equals_an_unbroken_one(digits, tmp_path):
    unbroken, resumed = tmp_path / "unbroken.safetensors", tmp_path / "resumed.safetensors"
    printed = digits("--checkpoint", unbroken).out
    assert float(re.search(r"held-out images: ([\d.]+)%", printed)[1]) >= 98

    digits("--checkpoint", resumed, "--epochs", 3)
    assert mx.load(resumed)["epochs_done"].item() == 3
    rest = digits("--checkpoint", resumed)
    assert "3/10" in rest.err and " 2/10" not in rest.err and rest.out == printed
    first, second = ({name: bytes(array) for name, array in mx.load(path).items()} for path in (unbroken, resumed))
    assert first == second


def test_a_file_that_is_no_checkpoint_is_left_alone(digits, tmp_path, capsys):
    path = tmp_path / "other.safetensors"
    mx.save_safetensors(path, {"a": mx.ones(2)})
    with pytest.raises(SystemExit):
        digits("--checkpoint", path)
    assert "not a checkpoint" in capsys.readouterr().err and list(mx.load(path)) == ["a"]


def test_a_last_epoch_on_wgpu_learns_what_it_does_on_the_cpu(tmp_path):
    """Not all ten: once rounding has flipped a ReLU in the first, two runs drift apart, on one device too."""

    def trained(name, device, epochs):
        command = [sys.executable, EXAMPLE, "--device", device, "--epochs", epochs, "--checkpoint", tmp_path / name]
        printed = subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout
        arrays = sorted(mx.load(tmp_path / name).items())
        return printed, np.concatenate([np.ravel(array) for name, array in arrays if name.startswith("model")])

    _, before = trained("a.safetensors", "cpu", "9")
    shutil.copy(tmp_path / "a.safetensors", tmp_path / "b.safetensors")
    (expected, exact), (printed, weights) = (
        trained("a.safetensors", "cpu", "10"),
        trained("b.safetensors", "wgpu", "10"),
    )
    assert printed == expected
    assert 0 < np.linalg.norm(weights - exact) < 0.01 * np.linalg.norm(exact - before)
