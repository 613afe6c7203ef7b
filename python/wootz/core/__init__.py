"""Arrays, ops and transforms, with MLX's interface: `import wootz.core as mx`."""

from importlib.machinery import PathFinder as _PathFinder
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from . import _metal_kernel, _native
from . import config as config
from . import cuda as cuda
from . import metal as metal
from ._array_api import *
from ._compile import *
from ._custom import *
from ._dtypes import *
from ._files import *
from ._native import *
from ._printing import *
from ._transforms import *

# Programs compare this with releases of MLX, so it names the one whose interface this is.
__version__ = "0.32.5"

euler_gamma = 0.5772156649015329
newaxis = None

# The names that the array API has for some ops.
acos = _native.arccos
acosh = _native.arccosh
asin = _native.arcsin
asinh = _native.arcsinh
atan = _native.arctan
atan2 = _native.arctan2
atanh = _native.arctanh
bitwise_left_shift = _native.left_shift
bitwise_right_shift = _native.right_shift
concat = _native.concatenate
conjugate = _native.conj
cumulative_prod = _native.cumprod
cumulative_sum = _native.cumsum
empty = _native.zeros
empty_like = _native.zeros_like
matrix_norm = _native.linalg.norm
permute_dims = _native.transpose
pow = _native.power

_native.fast.metal_kernel = _metal_kernel.metal_kernel


def _offer_nvrtc_wheels() -> None:
    """Says where NVIDIA's wheels are. Nothing in them is opened until a GPU is used."""
    if spec := _PathFinder.find_spec("nvidia"):
        for folder in spec.submodule_search_locations or ():
            _native._add_nvrtc_folder(folder)


_offer_nvrtc_wheels()
