"""Picks the worst layers, finds what causes their error, and says what to do about it."""

from __future__ import annotations

import glob
from collections import Counter, defaultdict
from collections.abc import Iterator

from ringlet.comparison.layers import LayerMeter
from ringlet.comparison.matching import weights_of
from ringlet.comparison.pairing import Pair
from ringlet.comparison.results import Cause, Finding, InputComparison
from ringlet.graph import DType, Node, Tensor
from ringlet.layer_settings import FLOAT
from ringlet.ops.core import Moving, Scales, bind
from ringlet.quantizer.source import described
from ringlet.quantizer.summary import FEWEST_CODES, MOST_SATURATED
from ringlet.schemes import INT8, INT16, UINT8, Scheme
from ringlet.text import quoted

_MOST_FINDINGS = 5
_LEAST_BLAME = 0.05
# A range is too wide if the values span less than this share of it.
_LEAST_SPAN = 0.25
_REFINE = "use `ringlet quantize` without --fast"


class Adviser:
    def __init__(self, pair: Pair, meters: list[LayerMeter]) -> None:
        self._pair, self._meters = pair, meters
        self._by_tensor = {meter.tap.tensor: meter for meter in meters}
        self._forms: defaultdict[Tensor, list[LayerMeter]] = defaultdict(list)
        for meter in meters:
            self._forms[meter.tap.reference].append(meter)
        self._readers = pair.quantized.graph.consumers()
        self._float_readers = pair.reference.graph.consumers()
        names = [tensor.name for tensor in pair.reference.graph.producers()]
        self._names = Counter(names)
        self._starts = Counter(name.partition(";")[0] for name in names if ";" in name)
        tensors = pair.quantized.graph.used_tensors()
        types = {t.dtype for node in pair.quantized.graph.nodes if (t := weights_of(node))}
        types = types or {tensor.dtype for tensor in tensors}
        is_ones = DType.INT8 not in types and bool(types & {UINT8.weights, INT16.weights})
        self._family: list[Scheme] = (UINT8 if is_ones else INT8).family

    def worst(self, blame: list[float]) -> list[Finding]:
        ranked = sorted(range(len(blame)), key=lambda position: -blame[position])
        return [
            Finding(position, *self._diagnosis(self._meters[position]))
            for position in ranked[:_MOST_FINDINGS]
            if blame[position] >= _LEAST_BLAME
        ]

    def _diagnosis(self, meter: LayerMeter) -> tuple[Cause, str, str, list[str]]:
        low, high = meter.limits
        ranges = f"values span {_span(meter.low, meter.high)} and its codes {_span(low, high)}"
        if meter.step and meter.clipping_noise > meter.added_noise / 2:
            remedy, flags = self._widening(meter)
            remedy = f"calibrate on samples like these, and without percentiles, or {remedy}"
            return Cause.CLIPPING, f"its {ranges}", remedy, flags
        if meter.step and (meter.added_noise < 3 * meter.rounding_noise or not meter.tap.node):
            return self._rounding(meter, ranges)
        if weights := weights_of(meter.tap.node):
            return self._weights(meter, weights)
        if meter.step and meter.is_rescaled:
            # The rest may be no more than the error of the estimated gains.
            return self._rounding(meter, ranges)
        found = "it is further from the float operator than rounding its result explains"
        return (
            Cause.ARITHMETIC,
            found,
            "leave it in float",
            self._layer_flags([meter.tap.reference], FLOAT),
        )

    def _rounding(self, meter: LayerMeter, ranges: str) -> tuple[Cause, str, str, list[str]]:
        remedy, flags = self._widening(meter)
        is_wide = meter.high - meter.low < _LEAST_SPAN * (meter.limits[1] - meter.limits[0])
        if is_wide and any(map(_joins, self._readers[meter.tap.tensor])):
            found = f"it shares the scale of a larger operand; its {ranges}"
            return Cause.WIDE_RANGE, found, f"keep it apart from that operand, or {remedy}", flags
        if is_wide and meter.tap.node and _keeps_scale(meter.tap.node):
            found = f"it must keep its input's scale; its {ranges}"
            return Cause.WIDE_RANGE, found, f"{_REFINE}, or {remedy}", flags
        if is_wide:
            remedy = f"leave outliers out of the calibration samples, or {remedy}"
            return Cause.WIDE_RANGE, f"its {ranges}", remedy, flags
        if (steps := meter.weak_channel_steps) < FEWEST_CODES:
            found = f"a quarter of its channels stay within {steps:.1f} steps of zero"
            return Cause.UNEVEN_CHANNELS, f"{found}; its {ranges}", f"{_REFINE}, or {remedy}", flags
        typical = (meter.signal / meter.values) ** 0.5
        found = f"its step is coarse beside its typical value of {typical:.3g}; its {ranges}"
        return Cause.ROUNDING, found, remedy, flags

    def _widening(self, meter: LayerMeter) -> tuple[str, list[str]]:
        """A tensor stays wide only if its writer is, and its readers beyond any mere moves."""
        reference, is_narrow = meter.tap.reference, meter.tap.tensor.dtype.bits < 16
        dtype, port_type = (self._family[-1].name, "int16") if is_narrow else (FLOAT, FLOAT)
        carriers, layers = [reference], [] if reference in self._pair.inputs else [reference]
        for node in (node for tensor in carriers for node in self._float_readers[tensor]):
            layers += node.outputs[:1]
            if isinstance(bind(node), Moving):
                carriers += [tensor for tensor in node.outputs if tensor not in carriers]
        flags = self._layer_flags(layers, dtype)
        if reference in self._pair.inputs:
            flags += ["--input-type", port_type]
        if set(layers) & set(self._pair.outputs):
            flags += ["--output-type", port_type]
        return "give it 16 bits" if is_narrow else "leave it in float", flags

    def _weights(self, meter: LayerMeter, weights: Tensor) -> tuple[Cause, str, str, list[str]]:
        layer, narrow = [meter.tap.reference], self._family[0]
        has_one_scale = weights.quant is not None and not weights.quant.per_channel
        if meter.step and has_one_scale and meter.tap.tensor.shape[-1:] != (1,):
            scheme = narrow.with_activations(meter.tap.tensor.dtype)
            found = f"its {weights.dtype} weights have one scale for all channels"
            flags = self._layer_flags(layer, f"{scheme}/channel")
            return Cause.WEIGHTS, found, "give each channel a scale", flags
        if weights.dtype is DType.INT4:
            remedy = 'give this layer "weights": "int8" in --config, or leave out --weights int4'
            return Cause.WEIGHTS, "its weights have only 4 bits", remedy, []
        found = "most of its error comes from its weights, and not from rounding its result"
        if narrow is UINT8 and weights.dtype is UINT8.weights:
            return (
                Cause.WEIGHTS,
                found,
                "give it 16-bit weights",
                self._layer_flags(layer, INT16.name),
            )
        return Cause.WEIGHTS, found, "leave it in float", self._layer_flags(layer, FLOAT)

    def _layer_flags(self, layers: list[Tensor], precision: str) -> list[str]:
        names = dict.fromkeys(self._selector(tensor.name) for tensor in layers)
        return [word for name in names for word in ("--layer", f"{name}={precision}")]

    def _selector(self, name: str) -> str:
        """Converters join the names of fused layers with semicolons; the first usually suffices."""
        start, semicolon, _ = name.partition(";")
        if semicolon and self._starts[start] == 1:
            return f"{glob.escape(start)};*"
        # `--layer` takes a name with a wildcard for a pattern, and only a pattern may fit several.
        if self._names[name] > 1:
            return f"{glob.escape(name)}*"
        return glob.escape(name) if set(name) & set("*?") else name

    def inputs(self) -> list[InputComparison]:
        reports = []
        for port, reference in zip(self._pair.quantized.inputs, self._pair.inputs, strict=True):
            if forms := self._forms[reference]:
                meter = next((each for each in forms if each.step), forms[0])
                seen, held = (meter.low, meter.high), meter.limits if meter.step else None
                reports.append(InputComparison(port.name, seen, held, meter.clipped))
        return reports

    def warnings(self) -> Iterator[str]:
        """Faults that leave a valid file, and may leave the outputs' error looking small."""
        for each in self.inputs():
            yield from _normalisation_doubts(each)
        for meter in self._meters:
            if (node := meter.tap.node) and meter.step and _joins(node):
                yield from self._starved_operands(node, meter.step)

    def _starved_operands(self, node: Node, step: float) -> Iterator[str]:
        for meter in filter(None, map(self._by_tensor.get, dict.fromkeys(node.present_inputs))):
            if 0 < meter.high - meter.low < FEWEST_CODES * step:
                yield (
                    f"{quoted(meter.tap.reference.name)} spans {_span(meter.low, meter.high)} and "
                    f"keeps only {round((meter.high - meter.low) / step) + 1} codes in "
                    f"{described(node)}, where a step is {step:.4g}; make it an output of its own, "
                    f"or {self._widening(meter)[0]} together with that layer"
                )


def _normalisation_doubts(given: InputComparison) -> Iterator[str]:
    if given.representable is None:
        return
    (low, high), (least, greatest) = given.representable, given.seen
    ranges = f"the samples span {_span(least, greatest)} and it holds {_span(low, high)}"
    remedy = "normalise the calibration samples as these are, or these as those were"
    if given.saturated > MOST_SATURATED:
        share = f"{given.saturated:.0%} of the values for the input {quoted(given.name)} saturate"
        yield f"{share}: {ranges}; {remedy}"
    elif greatest - least < (high - low) * FEWEST_CODES / 256:
        yield f"the input {quoted(given.name)} is barely used: {ranges}; {remedy}"


def _joins(node: Node) -> bool:
    return bind(node).scales is Scales.JOINED


def _keeps_scale(node: Node) -> bool:
    return bind(node).scales in (Scales.KEPT, Scales.SHARED)


def _span(low: float, high: float) -> str:
    return f"[{low:.4g}, {high:.4g}]"
