"""Lazy arrays with automatic fusion and composable transforms. Use it as `import wootz.core as mx`."""

__all__ = ["alias_mlx"]


def alias_mlx() -> None:
    """From now on `import mlx`, and of any module within it, gives the wootz module of the same name.

    It lasts for this process and its forks, and a second call does nothing. If the real `mlx` has been imported
    already, it raises `RuntimeError`, since the arrays of the two cannot be mixed.
    """
    from ._alias import install  # `importlib.metadata` is slow to import

    install()
