"""What all of the tests share."""

import gc


def pytest_collection_finish():
    gc.freeze()  # or every full collection walks all that PyTorch and transformers have imported
