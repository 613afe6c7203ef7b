from ._native import _Ints, _On, array

def norm(
    a: array,
    /,
    ord: float | str | None = None,
    axis: _Ints | None = None,
    keepdims: bool = False,
    *,
    stream: _On = None,
) -> array: ...
def qr(a: array, *, stream: _On = None) -> tuple[array, array]: ...
