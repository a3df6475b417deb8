"""The same entry point of two models, with fixed shapes and with their ports in one order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from ringlet.errors import DataError, OptionError
from ringlet.graph import Model, Port, Tensor
from ringlet.graph.origin import mark_origins
from ringlet.layer_settings import UNCONVERTED
from ringlet.quantizer import source
from ringlet.quantizer.fusing import fuse
from ringlet.quantizer.source import Entry
from ringlet.runtime.loader import unknown_signature
from ringlet.text import quoted


@dataclass(frozen=True)
class Pair:
    reference: Entry
    quantized: Entry
    # The quantized model as it was given, into which the origins of nodes point.
    original: Model
    # For each input and output of the quantized graph, the reference's.
    inputs: list[Tensor]
    outputs: list[Tensor]


def pair_models(
    first: Model,
    second: Model,
    signature: str | None,
    shapes: Mapping[str, Sequence[int]],
    fuses: bool = False,
) -> Pair:
    """`fuses` gives the reference the fusions that `quantize` makes, as far as names show them."""
    if source.first_quantized(first) and not source.first_quantized(second):
        raise OptionError("the first model is quantized and the second is not; swap them")
    ours = prepared(second, signature, shapes)
    theirs = _entry(first, signature)
    # The quantizer fixes open shapes, and the float model follows it.
    positions = _positions(ours.inputs, theirs.inputs, "inputs")
    fixed = {
        theirs.inputs[position].name: port.shape
        for port, position in zip(ours.inputs, positions, strict=True)
        if -1 in theirs.inputs[position].shape_signature
    }
    names = {tensor.name.removesuffix(UNCONVERTED) for tensor in ours.graph.producers()}
    theirs = prepared(first, signature, fixed, fuse_except=names if fuses else None)
    return Pair(
        theirs,
        ours,
        second,
        _counterparts(ours.inputs, theirs.inputs, theirs.graph.inputs, "inputs"),
        _counterparts(ours.outputs, theirs.outputs, theirs.graph.outputs, "outputs"),
    )


def prepared(
    model: Model,
    signature: str | None,
    shapes: Mapping[str, Sequence[int]],
    fuse_except: set[str] | None = None,
) -> Entry:
    model = model.copy()
    mark_origins(model)
    model = source.simplified(source.with_fixed_shapes(model, None, shapes))
    if fuse_except is not None:
        fuse(model, fuse_except)
    return _entry(model, signature)


def _entry(model: Model, signature: str | None) -> Entry:
    if not model.graphs:
        raise DataError("the model has no subgraph; export it again")
    entries = source.entries(model)
    for entry in entries:
        if signature in (None, entry.key):
            return entry
    raise unknown_signature(signature, [entry.key for entry in entries if entry.key])


def _positions(ours: list[Port], theirs: list[Port], kind: str) -> list[int]:
    """By name if that pairs them all, or else in order."""
    if len(ours) != len(theirs):
        raise _mismatch(ours, theirs, kind)
    for field in ("name", "tensor_name"):
        positions = {getattr(port, field): position for position, port in enumerate(theirs)}
        if sorted(positions) == sorted(getattr(port, field) for port in ours):
            return [positions[getattr(port, field)] for port in ours]
    return list(range(len(ours)))


def _counterparts(
    ours: list[Port], theirs: list[Port], tensors: list[Tensor], kind: str
) -> list[Tensor]:
    positions = _positions(ours, theirs, kind)
    if [port.shape for port in ours] != [theirs[position].shape for position in positions]:
        raise _mismatch(ours, theirs, kind)
    return [tensors[position] for position in positions]


def _mismatch(ours: list[Port], theirs: list[Port], kind: str) -> DataError:
    first, second = (
        ", ".join(f"{quoted(port.name)} {list(port.shape)}" for port in ports) or "none"
        for ports in (theirs, ours)
    )
    return DataError(
        f"the models' {kind} differ: the first has {first} and the second has {second}; "
        "compare a quantized model with its own source"
    )
