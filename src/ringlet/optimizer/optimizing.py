"""Sets a model's shapes and layout, rewrites its entry points, and checks the results."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ringlet.data import DataOptions
from ringlet.display import Report
from ringlet.errors import OptimizationError, OptionError
from ringlet.graph import Graph, Model, Node, Tensor
from ringlet.optimizer import catalogue
from ringlet.optimizer.checking import differences
from ringlet.passes.editing import Rewrite, rewrite_graph
from ringlet.passes.layouts import TO_NHWC, spell_out_layout, transpose_ports
from ringlet.passes.transposing import Order
from ringlet.quantizer import source
from ringlet.quantizer.assembly import without_stale_metadata
from ringlet.quantizer.options import Options
from ringlet.storage import ModelSource, loaded
from ringlet.text import one_of, quoted
from ringlet.verification import resolved
from ringlet.verification.structure import is_deferred

# Of the outputs' size. Reordered float arithmetic stays far below it.
TOLERANCE = 1e-3
FIX_SHAPES = "fix them with the option batch or input_shapes"

_NHWC_PORTS = {None: (False, False), "inputs": (True, False), "outputs": (False, True)}
_NHWC_PORTS["both"] = True, True


@dataclass(frozen=True, repr=False)
class OptimizationReport(Report):
    operators_before: int
    operators_after: int
    # How often each rewrite applied.
    rewrites: dict[str, int]
    # The greatest relative change of an output; None if there was no check, or nothing to check.
    difference: float | None
    notes: list[str]


@dataclass(frozen=True)
class OptimizationResult:
    model: Model
    report: OptimizationReport

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def optimize(model: ModelSource, samples: Any = None, **options: Any) -> Model:
    """A simpler model with the same results. It takes the options of `optimize_with_report`."""
    return optimize_with_report(model, samples, **options).model


def optimize_with_report(
    model: ModelSource,
    samples: Any = None,
    *,
    format: str = "tflite",
    only: Iterable[str] | None = None,
    enable: Iterable[str] = (),
    disable: Iterable[str] = (),
    batch: int | None = None,
    input_shapes: Mapping[str, Sequence[int]] | None = None,
    nhwc: str | None = None,
    check: bool = True,
    data_options: DataOptions | None = None,
) -> OptimizationResult:
    """Results are compared before and after, on the samples or on random inputs.

    `format` is the one that the model will be saved in. `only`, `enable` and `disable` name
    rewrites. `nhwc` turns the "inputs", the "outputs" or "both" from NCHW into NHWC.
    """
    rewrites = catalogue.chosen(format, only, enable, disable)
    options = Options(
        batch=batch, input_shapes=input_shapes or {}, data_options=data_options or DataOptions()
    )
    original = loaded(model)
    before = _with_ports(original, options, nhwc)
    after, applied = _rewritten(before, rewrites)
    if catalogue.SPECULATIVE in applied:
        others = {name: rewrites[name] for name in rewrites if name != catalogue.SPECULATIVE}
        attempts = [_rewritten(before, others), (after, applied)]
        after, applied = min(attempts, key=lambda attempt: _operators(attempt[0]))
    if applied or nhwc or batch or input_shapes or _operators(after) < _operators(before):
        after = _without_stale_metadata(after)
    resolved(after)
    found = differences(before, after, samples, options) if check and applied else {}
    for name, difference in found.items():
        if difference > TOLERANCE and not catalogue.CHANGE_RESULTS & set(applied):
            raise OptimizationError(
                f"the output {quoted(name)} would change by {difference:.2g} of its size; check on "
                f"real samples, or find the cause by disabling {one_of(applied)}"
            )
    notes = [
        f"{quoted(entry.key or entry.graph.name)} has open shapes, so rewrites that depend on "
        f"shapes were left out; {FIX_SHAPES}"
        for entry in source.entries(after)
        if _is_open(entry.graph)
    ]
    largest = max(found.values(), default=None)
    counts = _operators(original), _operators(after)
    return OptimizationResult(after, OptimizationReport(*counts, dict(applied), largest, notes))


def _with_ports(original: Model, options: Options, nhwc: str | None) -> Model:
    """A copy with the inputs and outputs that were asked for, and every shape worked out."""
    if nhwc not in _NHWC_PORTS:
        raise OptionError(f'nhwc is {nhwc!r}; choose "inputs", "outputs" or "both"')
    is_fixed = options.batch is not None or bool(options.input_shapes)
    model = original.copy()
    for graph in model.graphs:
        spell_out_layout(graph)
        graph.declared = graph.tensors()
    if is_fixed:
        shaped = source.with_fixed_shapes(model, options.batch, options.input_shapes)
    else:
        shaped = resolved(model)
    for entry, twin in zip(source.entries(model), source.entries(shaped), strict=True):
        # Resolving also specialises subgraphs and constants, so only the shapes are taken over.
        for tensor, known in zip(entry.graph.declared, twin.graph.declared, strict=True):
            tensor.shape, tensor.shape_signature = known.shape, known.shape_signature
        _make_ports_nhwc(model, entry.graph, *_NHWC_PORTS[nhwc])
    return model


def _make_ports_nhwc(model: Model, graph: Graph, inputs: bool, outputs: bool) -> None:
    """Those of rank 4 are taken for NCHW."""

    def orders(ports: list[Tensor], are_wanted: bool) -> list[Order | None]:
        return [TO_NHWC if are_wanted and port.rank == len(TO_NHWC) else None for port in ports]

    old_inputs, old_outputs = list(graph.inputs), list(graph.outputs)
    transpose_ports(graph, orders(old_inputs, inputs), orders(old_outputs, outputs))
    for signature in (each for each in model.signatures if each.graph is graph):
        sides = (
            (signature.inputs, old_inputs, graph.inputs),
            (signature.outputs, old_outputs, graph.outputs),
        )
        for named, old, new in sides:
            named |= {name: new[old.index(port)] for name, port in named.items() if port in old}
    for inner in {*old_inputs, *old_outputs} - {*graph.inputs, *graph.outputs}:
        inner.name += "/nchw"


def _rewritten(model: Model, rewrites: Mapping[str, Rewrite]) -> tuple[Model, Counter[str]]:
    model, shaped = model.copy(), resolved(model)
    applied: Counter[str] = Counter()
    for entry, twin in zip(source.entries(model), source.entries(shaped), strict=True):
        pairs = zip(entry.graph.nodes, twin.graph.nodes, strict=True)
        frozen: set[Node] = {node for node, known in pairs if is_deferred(known)}
        applied += rewrite_graph(entry.graph, rewrites.values(), frozen, not _is_open(entry.graph))
    return model, applied


def _is_open(graph: Graph) -> bool:
    return any(-1 in (tensor.shape_signature or ()) for tensor in graph.inputs)


def _operators(model: Model) -> int:
    return sum(len(graph.nodes) for graph in model.graphs)


def _without_stale_metadata(model: Model) -> Model:
    """The least runtime version does not depend on positions, so it stays."""
    kept = without_stale_metadata(model).metadata
    metadata = [each for each in model.metadata if each in kept or each[0] == "min_runtime_version"]
    return replace(model, metadata=metadata)
