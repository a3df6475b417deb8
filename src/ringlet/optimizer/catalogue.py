"""Every rewrite by name, in the order in which they are tried on a node."""

from __future__ import annotations

from collections.abc import Iterable

from ringlet.errors import OptionError
from ringlet.formats import Format
from ringlet.optimizer import constants
from ringlet.passes import fusing, patterns, redundancy, reshapes, substitution, transposes
from ringlet.passes.editing import Rewrite
from ringlet.passes.recipes import FOR_QUANTIZING
from ringlet.text import one_of, quoted, suggestion

_USUAL: list[Rewrite] = [
    constants.fold_constants,
    redundancy.remove_exact_conversions,
    redundancy.share_subexpressions,
    reshapes.forward_reshapes,
    patterns.fuse_gelu,
    patterns.fuse_prelu,
    patterns.fuse_instance_norm,
    *FOR_QUANTIZING,
    transposes.reduce_before_transposes,
    fusing.fuse_parallel_layers,
    fusing.fuse_means,
]
# These give the same results, but may make the file larger or the model slower.
_OPTIONAL: list[Rewrite] = [
    constants.unpack_weights,
    constants.densify_weights,
    substitution.use_reshape,
    substitution.use_pad,
    substitution.use_split,
    substitution.use_add,
    substitution.use_batch_matmul,
    patterns.fuse_rms_norm,
    fusing.merge_scales,
    substitution.use_rsqrt,
    substitution.use_depthwise_convolution,
    substitution.expand_constants,
    substitution.split_hard_swish,
    substitution.split_softmax,
]
_INEXACT: list[Rewrite] = [
    redundancy.merge_conversions,
    redundancy.remove_fake_quant,
    redundancy.remove_round_trips,
]

REWRITES = {rewrite.__name__: rewrite for rewrite in (*_USUAL, *_OPTIONAL, *_INEXACT)}
CHANGE_RESULTS = frozenset(rewrite.__name__ for rewrite in _INEXACT)
# It only moves an operator, and is kept if that lets others go.
SPECULATIVE = reshapes.forward_reshapes.__name__
# The first would undo the second without end, so the second prevails.
_OPPOSITES = patterns.fuse_hard_swish.__name__, substitution.split_hard_swish.__name__


def chosen(
    format: str, only: Iterable[str] | None, enable: Iterable[str], disable: Iterable[str]
) -> dict[str, Rewrite]:
    usual = {rewrite.__name__ for rewrite in _USUAL}
    if Format.named(format) is Format.TFLITE:
        usual.remove(patterns.fuse_instance_norm.__name__)
    names = ((usual if only is None else _known(only)) | _known(enable)) - _known(disable)
    if _OPPOSITES[1] in names:
        names.discard(_OPPOSITES[0])
    return {name: REWRITES[name] for name in REWRITES if name in names}


def _known(names: Iterable[str]) -> set[str]:
    given = {names} if isinstance(names, str) else set(names)
    for name in sorted(map(str, given - REWRITES.keys())):
        remedy = suggestion(name, REWRITES) or f"choose {one_of(REWRITES)}"
        raise OptionError(f"there is no rewrite {quoted(name)}; {remedy}")
    return given
