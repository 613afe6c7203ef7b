from typing import final, type_check_only

from ._native import Dtype, _Ints, _On, _Operand, array

@final
@type_check_only
class _State:
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> array: ...
    def __setitem__(self, index: int, key: array, /) -> None: ...

state: _State

def key(seed: int) -> array: ...
def seed(seed: int) -> None: ...
def split(key: array, num: int = 2, stream: _On = None) -> array: ...
def uniform(
    low: _Operand | None = None,
    high: _Operand | None = None,
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def normal(
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    loc: _Operand | None = None,
    scale: _Operand | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def multivariate_normal(
    mean: array,
    cov: array,
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def truncated_normal(
    lower: _Operand,
    upper: _Operand,
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def laplace(
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    loc: float = 0.0,
    scale: float = 1.0,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def gumbel(
    shape: _Ints | None = None, dtype: Dtype | None = None, key: array | None = None, stream: _On = None
) -> array: ...
def randint(
    low: _Operand,
    high: _Operand,
    shape: _Ints | None = None,
    dtype: Dtype | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def bernoulli(
    p: _Operand | None = None, shape: _Ints | None = None, key: array | None = None, stream: _On = None
) -> array: ...
def categorical(
    logits: array,
    axis: int = -1,
    shape: _Ints | None = None,
    num_samples: int | None = None,
    key: array | None = None,
    stream: _On = None,
) -> array: ...
def permutation(x: int | array, axis: int = 0, key: array | None = None, stream: _On = None) -> array: ...
