"""Every optimizer, under the path that MLX has for them."""

from .adaptive import *
from .base import *
from .clipping import *
from .matrices import *
from .momentum import *
from .multi import *
