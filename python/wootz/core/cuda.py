"""Whether an NVIDIA GPU is at hand."""

from . import _native

__all__ = ["get_arch_list", "is_available"]


def is_available() -> bool:
    """Whether this process has an NVIDIA GPU that works, and `WOOTZ_DEVICE` does not name wgpu. Asking opens it."""
    return _native._cuda_architecture() is not None


def get_arch_list() -> list[str]:
    """What kernels are compiled for, as `["sm_90"]`: this process's own NVIDIA GPU. Without one it is empty."""
    architecture = _native._cuda_architecture()
    return [architecture] if architecture else []
