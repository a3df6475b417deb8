"""The rewrites that each tool applies, in the order in which they are tried on a node."""

from __future__ import annotations

from ringlet.passes import fusing, padding, patterns, redundancy, reshapes, transposes
from ringlet.passes.editing import Rewrite

# Every value is computed as before.
FOR_COMPILING: list[Rewrite] = [
    transposes.merge_transposes,
    reshapes.merge_reshapes,
    transposes.forward_transposes,
]

# Each operator that goes would have rounded its results. Nothing comes that few runtimes have.
FOR_QUANTIZING: list[Rewrite] = [
    redundancy.remove_identities,
    *FOR_COMPILING,
    reshapes.keep_reduced_axes,
    reshapes.fuse_across_reshapes,
    patterns.fuse_hard_swish,
    fusing.fuse_scale,
    fusing.fuse_bias,
    fusing.fuse_clamps,
    fusing.fuse_activation,
    padding.fuse_padding,
    padding.fuse_cropping,
    padding.pad_pools_with_zeros,
]
