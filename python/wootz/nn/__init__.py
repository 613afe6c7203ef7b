"""Neural networks, with MLX's interface: `import wootz.nn as nn`."""

from . import init as init
from . import losses as losses
from .layers import *
from .utils import average_gradients as average_gradients
from .utils import value_and_grad as value_and_grad
