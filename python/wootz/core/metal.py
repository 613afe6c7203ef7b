"""What MLX programs ask before they use Metal's own kernels and calls."""

__all__ = ["is_available"]


def is_available() -> bool:
    """Always false, which keeps a program on its portable path."""
    return False
