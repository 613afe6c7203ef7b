"""The cases in `cases/` that cannot run, each with a use of what it lacks.

`test_package.py` checks that every use still fails, so a case comes back as soon as its op exists.
"""

import wootz.core as mx

NOT_BUILT = {
    "TestBlockMaskedMM": lambda: mx.block_masked_mm,
    "TestGatherMM": lambda: mx.gather_mm,
    "TestGather::test_slice_bounds_are_clamped": lambda: mx.zeros(2).__setitem__(mx.array([0]), 1),
}
