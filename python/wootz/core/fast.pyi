from ._metal_kernel import metal_kernel as metal_kernel
from ._native import _On, array

def rms_norm(x: array, weight: array | None, eps: float, *, stream: _On = None) -> array: ...
def layer_norm(x: array, weight: array | None, bias: array | None, eps: float, *, stream: _On = None) -> array: ...
def cross_entropy(logits: array, targets: array, *, stream: _On = None) -> array: ...
def rope(
    a: array,
    dims: int,
    *,
    traditional: bool,
    base: float | None,
    scale: float,
    offset: int | array,
    freqs: array | None = None,
    stream: _On = None,
) -> array: ...
def scaled_dot_product_attention(
    q: array,
    k: array,
    v: array,
    *,
    scale: float,
    window_size: int = -1,
    mask: str | array | None = None,
    sinks: array | None = None,
    force_fused: bool = False,
    stream: _On = None,
) -> array: ...
