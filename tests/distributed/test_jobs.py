"""Jobs of several processes on this machine. What the members run is in members.py."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import wootz.core as mx

MEMBERS = Path(__file__).with_name("members.py")
# Shared memory is the only transport. mpirun's own timeout takes the members with it.
MPIRUN = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--mca", "btl", "self,vader", "--timeout", "60"]
TIMED_OUT = "time limit"

needs_mpi = pytest.mark.skipif(
    not shutil.which("mpirun") and not os.environ.get("CI"), reason="it needs Debian's openmpi-bin"
)


def run(*command, **variables):
    environment = os.environ | {"WOOTZ_THREADS": "1"} | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90, check=False)
    return done.returncode, done.stdout + done.stderr


def job(size, *arguments, device="cpu", **variables):
    status, output = run(*MPIRUN, "-n", str(size), sys.executable, MEMBERS, device, *arguments, **variables)
    assert TIMED_OUT not in output, output
    return status, output


def assert_passes(size, status, output):
    assert status == 0 and output.count("passed") == size, output


@needs_mpi
@pytest.mark.parametrize("size", [2, 3])
def test_ops_gradients_and_layers(size):
    assert_passes(size, *job(size, "forked", "collectives", "messages", "training"))


@needs_mpi
def test_arrays_that_take_several_calls():
    assert_passes(2, *job(2, "large"))


@needs_mpi
def test_adapters_exchange_through_the_host():
    assert_passes(2, *job(2, "messages", device="gpu", WOOTZ_DEVICE="wgpu"))


@needs_mpi
@pytest.mark.skipif(not mx.cuda.is_available(), reason="it needs a CUDA GPU")
def test_nccl_as_a_group_of_one():
    status, output = job(1, "collectives", device="gpu", NCCL_DEBUG="INFO", NCCL_DEBUG_SUBSYS="COLL")
    assert_passes(1, status, output)
    assert all(f"{call}: opCount" in output for call in ("AllReduce", "AllGather", "ReduceScatter")), output


@needs_mpi
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("killed", "signal 9"),
        ("raising", "process 1 has ended, while process 0 waits for it"),
        ("leaving", "process 1 has ended, while process 0 waits for it"),
        ("disagreeing", "at all_sum of 2 float32 on the CPU"),
        ("expecting", "expects a message of 3 float32 on the CPU from rank 1, which sends a message of 3 int32"),
    ],
)
def test_a_faulty_member_ends_the_job(fault, message):
    status, output = job(2, fault)
    assert status != 0 and message in output, output


@needs_mpi
@pytest.mark.parametrize("library", ["missing.so", "libm.so.6"])
def test_a_launcher_without_its_library_is_an_error(library):
    status, output = job(2, "collectives", WOOTZ_MPI=library)
    assert status != 0 and "cannot use Open MPI" in output, output


def test_another_launcher_is_an_error():
    status, output = run(sys.executable, MEMBERS, "cpu", "collectives", PMI_SIZE="2")
    assert status != 0 and "only Open MPI's mpirun is supported" in output, output


def test_without_a_launcher_the_group_has_one_member():
    assert_passes(1, *run(sys.executable, MEMBERS, "cpu", "alone", "training"))
