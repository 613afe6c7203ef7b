"""Which device is the default, and a process's life with wgpu. It needs an adapter, which may be lavapipe."""

import os
import re
import subprocess
import sys

import pytest

WORK = "x = mx.ones((64, 64)); assert (x @ x).sum().item() == 64**3"


def run(program, device=None):
    """Runs a program in a new process, since `WOOTZ_DEVICE` is read once."""
    command = [sys.executable, "-c", "import os, wootz.core as mx\n" + program]
    environment = os.environ | {"WOOTZ_DEVICE": device or ""}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=False)


def printed(program, device=None):
    done = run(program, device)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_named_adapter_is_the_default_and_the_gpu():
    program = """
assert mx.default_device() == mx.gpu and mx.device_count(mx.gpu) > 0 and not mx.cuda.is_available()
assert mx.device_info()["architecture"] in ("metal", "vulkan", "dx12")
mx.set_default_device(mx.cpu)
print(mx.explain(mx.exp(mx.array([1.0]), stream=mx.gpu)))
"""
    assert "map on wgpu:0" in printed(program, "wgpu")


def test_software_is_neither_unless_it_is_named():
    names = printed("print([mx.device_info(mx.Device(mx.gpu, i)) for i in range(9)], mx.device_info())")
    assert "device_name" in names and "llvmpipe" not in names


@pytest.mark.parametrize(
    ("device", "cause"),
    [
        ("gpu", '[WOOTZ_DEVICE] "gpu" is not cpu, cuda'),
        ("cpu:1", '[WOOTZ_DEVICE] "cpu:1" is not'),
        ("wgpu:", '[WOOTZ_DEVICE] "wgpu:" is not'),
        ("wgpu:200", "wgpu:200: no such device, but WOOTZ_DEVICE names it"),
        ("cuda:200", "cuda:200: no such device, but WOOTZ_DEVICE names it"),
    ],
)
@pytest.mark.parametrize("program", [WORK, "mx.default_device()"], ids=["work", "question"])
def test_a_bad_or_absent_device_is_an_error(program, device, cause):
    done = run(program, device)
    assert done.returncode == 1 and cause in done.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize(
    ("program", "device", "loads"),
    [
        (WORK, "wgpu", True),
        (WORK, "cpu", False),
        (f"mx.set_default_device(mx.cpu); {WORK}; mx.clear_cache(); assert mx.default_device() != mx.gpu", None, False),
        (f"with mx.stream(mx.cpu): {WORK}; mx.device_count(mx.cpu)", "wgpu", False),
    ],
    ids=["adapter", "named", "default", "block"],
)
def test_using_only_the_cpu_loads_no_driver(program, device, loads):
    libraries = printed(program + "\nprint(open('/proc/self/maps').read())", device)
    assert bool(re.search("libvulkan|libcuda", libraries)) == loads


def test_float64_runs_on_the_cpu_and_explain_says_so():
    program = "x = mx.arange(3, dtype=mx.float64) + 2**-40; print(mx.explain(x)); assert x[1].item() == 1 + 2**-40"
    assert "on the CPU, as shaders have no float64" in printed(program, "wgpu")


def test_dlpack_gives_a_copy_on_the_host():
    program = "import numpy; x = mx.arange(3) * 2; print(x.__dlpack_device__()[0] == 1, numpy.from_dlpack(x))"
    assert printed(program, "wgpu") == "True [0 2 4]\n"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_uses_the_cpu_and_may_drop_its_arrays():
    program = f"""
taken = mx.arange(9)[mx.arange(2)]
mx.async_eval(taken)
if os.fork() == 0:
    {WORK}
    try:
        taken.tolist()
    except RuntimeError as error:
        print("forked" in str(error), mx.is_available(mx.gpu))
    del taken
else:
    print(os.wait()[1], taken.tolist())
"""
    assert printed(program, "wgpu") == "True False\n0 [0, 1]\n"


def test_a_process_may_end_while_the_adapter_works(monkeypatch):
    monkeypatch.setenv("MESA_SHADER_CACHE_DISABLE", "true")  # lavapipe is most fragile while it compiles
    printed("x = mx.ones((512, 512)); mx.async_eval(mx.softmax(mx.sort(x @ x @ x)).sum())", "wgpu")


def test_a_weight_too_large_to_copy_on_wgpu_still_convolves():
    program = "w = mx.broadcast_to(mx.array([1.0]), (2048, 3, 3, 2048)); x = mx.ones((1, 3, 3, 2048))"
    assert printed(f"{program}; print(mx.conv2d(x, w).max().item())", "wgpu") == "18432.0\n"


def test_a_long_formula_with_float64_holds_few_temporaries_on_wgpu():
    program = """
x = mx.ones(2**18) * mx.array([1.0]); mx.eval(x); mx.reset_peak_memory()
for i in range(10): x = x * 1.0 + (i + 0.5)
print(x.astype(mx.float64)[-1].item(), mx.get_peak_memory() < 10 * 2**20)"""
    assert printed(program, "wgpu") == "51.0 True\n"
