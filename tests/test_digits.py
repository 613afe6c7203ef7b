"""The example that trains a classifier on scikit-learn's digits."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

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


def test_wgpu_learns_what_the_cpu_does(tmp_path):
    def trained(device):
        path = tmp_path / f"{device}.safetensors"
        command = [sys.executable, EXAMPLE, "--device", device, "--epochs", "1", "--checkpoint", path]
        return subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout, mx.load(path)

    (expected, exact), (printed, weights) = trained("cpu"), trained("wgpu")
    assert printed == expected
    differences = [mx.abs(weights[name] - exact[name]).max().item() for name in exact if name.startswith("model")]
    assert 0 < max(differences) < 1e-3
