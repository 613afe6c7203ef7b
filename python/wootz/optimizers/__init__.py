"""Optimizers and schedules, with MLX's interface: `import wootz.optimizers as optim`."""

from .adaptive import *
from .base import *
from .clipping import *
from .matrices import *
from .momentum import *
from .multi import *
from .schedulers import *
