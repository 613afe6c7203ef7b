"""A test here that hangs or takes too much memory ends its process, and not the machine."""

import faulthandler
import re
import resource
import sys
from pathlib import Path

import pytest
import wootz.core as mx

PATIENCE = 120
ALLOWANCE = 1 << 30  # bytes, beside what the process has already


@pytest.fixture(autouse=True)
def confined():
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    # A GPU's driver maps memory of its own, and does not survive a refusal.
    if sys.platform == "linux" and mx.default_device() == mx.cpu and limits[0] == resource.RLIM_INFINITY:
        held = int(re.search(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())[1]) << 10
        resource.setrlimit(resource.RLIMIT_DATA, (held + ALLOWANCE, limits[1]))
    faulthandler.dump_traceback_later(PATIENCE, exit=True, file=sys.__stderr__)
    yield
    faulthandler.cancel_dump_traceback_later()
    resource.setrlimit(resource.RLIMIT_DATA, limits)
