"""Optimizers and schedules, with MLX's interface: `import wootz.optimizers as optim`."""

from .optimizers import *
from .schedulers import *
