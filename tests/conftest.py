"""Leaves out the cases that need an op that wootz does not have."""

import pytest
from not_built import NOT_BUILT

LEFT_OUT = tuple(f"test_known_faults.py::{case}" for case in NOT_BUILT)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]):
    left_out = [item for item in items if any(case in item.nodeid for case in LEFT_OUT)]
    config.hook.pytest_deselected(items=left_out)
    items[:] = [item for item in items if item not in left_out]
