"""Covering an axis with tiles of one size."""

import math

import numpy as np

from ringlet.graph import Array
from ringlet.kernel import Expr, minimum


def tile_origin(tile: Expr, width: int, extent: int) -> Expr:
    """The last tile overlaps the one before it, which spares a second copy of the code."""
    unit = math.gcd(width, extent)
    return minimum(tile * (width // unit), (extent - width) // unit) * unit


def tile_origins(width: int, extent: int) -> Array:
    """`tile_origin` of every tile. One that is wider than the extent starts at 0."""
    return np.minimum(np.arange(0, extent, width), max(extent - width, 0))


def even_tile(extent: int, most: int) -> int:
    """The smallest tile that needs no more steps over `extent` than one of `most` does."""
    return -(-extent // -(-extent // most))


def block_starts(width: int, channels: int, groups: int) -> Array:
    """The first channel of each tile of each group of `channels`."""
    return np.add.outer(np.arange(groups) * channels, tile_origins(width, channels)).reshape(-1)
