"""`fast.metal_kernel`, for programs that define Metal kernels on import and ask `metal.is_available` before a call."""

from collections.abc import Callable, Sequence
from typing import NoReturn


def metal_kernel(
    name: str,
    input_names: Sequence[str],
    output_names: Sequence[str],
    source: str,
    header: str = "",
    ensure_row_contiguous: bool = True,
    atomic_outputs: bool = False,
    compile_options: object | None = None,
) -> Callable[..., NoReturn]:
    """A kernel that raises `RuntimeError` when it is called, as in MLX on a machine without Metal."""

    def kernel(*args: object, **kwargs: object) -> NoReturn:
        raise RuntimeError(f"[metal_kernel] wootz runs no Metal source, and so not {name!r}; ask metal.is_available()")

    return kernel
