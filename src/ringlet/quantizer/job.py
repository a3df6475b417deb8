"""The stages of quantizing one model. Each can be run again after its inputs have been improved."""

from __future__ import annotations

import copy
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from ringlet.data import DataOptions
from ringlet.diagnostics import Diagnostic, Severity
from ringlet.errors import OptionError, QuantizationError
from ringlet.graph import Model, Node, Tensor
from ringlet.layer_settings import PART
from ringlet.quantizer import fusing, planning, source
from ringlet.quantizer.assembly import Assembly
from ringlet.quantizer.boundary import boundary_types
from ringlet.quantizer.calibration import Calibration, calibrate
from ringlet.quantizer.forms import Forms
from ringlet.quantizer.options import Options
from ringlet.quantizer.ranges import Ranges, Spans, range_names, recorded_spans
from ringlet.quantizer.report import Notes
from ringlet.schemes import Origin, Precision
from ringlet.storage import ModelSource, loaded
from ringlet.text import quoted, suggestion
from ringlet.verification import verify


class Job:
    """`model` is the prepared float model, `spans` its ranges, and `plan` all that is decided."""

    def __init__(self, original: ModelSource, options: Options, fuses: bool = False) -> None:
        self.options, self.notes = options, Notes()
        default, self.original = options.default, loaded(original)
        source.refuse_quantized(self.original)
        model = source.with_fixed_shapes(self.original, options.batch, options.input_shapes)
        settings = options.settings.resolve(model, default)
        self.model = source.simplified(model)
        if fuses and (fusion := self._fuse(settings)):
            self.notes.substitutions.append(fusion)
            settings = options.settings.resolve(self.model, default)
        self.entries = source.entries(self.model)
        boundary_types(self.model, options)
        self.forms = Forms(self.model, self.notes, options.allow_float)
        self.forms.choose(default, settings)
        self.calibration, self.plan = Calibration(), planning.Plan()
        self.spans: Spans = {}

    @staticmethod
    def fused(original: ModelSource, options: Options) -> Job:
        """With its layers fused, unless the caller's settings or ranges would not survive that."""
        original = loaded(original)
        if not (options.keep_graph or any(each.operator for each in options.settings.layers)):
            with suppress(OptionError):
                job = Job(original, options, fuses=True)
                job.given_spans()
                return job
        return Job(original, options)

    def _fuse(self, settings: Mapping[Node, Precision | None]) -> str | None:
        ranges = Ranges.of(self.options.ranges or {})
        return fusing.fuse(self.model, fusing.names_to_keep(settings) | set(ranges))

    def find_ranges(self, samples: Any) -> None:
        """From the samples, or else from the model. The caller's prevail over both."""
        given = self.given_spans()
        if samples is not None:
            self.calibration = calibrate(
                self.model, self.entries, samples, self.options, self.notes
            )
        recorded = recorded_spans(self.model) if samples is None else {}
        self.spans = recorded | self.calibration.spans | given
        if samples is None and not self.spans:
            raise QuantizationError(
                "integer activations need ranges, and the model has none; give the option samples "
                "or ranges, or quantize the weights only, which leaves the arithmetic in float"
            )

    @property
    def ranges(self) -> Ranges:
        names = range_names(self.model)
        return Ranges(
            {names[tensor]: self.spans[tensor] for tensor in names if tensor in self.spans}
        )

    def forked(self) -> tuple[Job, dict[Tensor, Tensor]]:
        """A job whose model can be edited, with each tensor's twin. It allows no more float."""
        fork = copy.copy(self)
        fork.model, fork.notes = self.model.copy(), copy.deepcopy(self.notes)
        fork.entries, fork.plan = source.entries(fork.model), planning.Plan()
        twins: dict[Any, Any] = dict(zip(self.entries, fork.entries, strict=True))
        for graph, twin in zip(self.model.graphs, fork.model.graphs, strict=True):
            twins |= zip(graph.tensors() + graph.nodes, twin.declared + twin.nodes, strict=True)

        def moved(mapping: Mapping[Any, Any]) -> dict[Any, Any]:
            return {twins[key]: value for key, value in mapping.items()}

        fork.forms = Forms(fork.model, fork.notes, False, moved(self.forms.precisions))
        fork.spans, known = moved(self.spans), self.calibration
        fork.calibration = replace(
            known,
            spans=moved(known.spans),
            seen=moved(known.seen),
            kept=moved(known.kept),
            reservoirs={},
            probed=moved(known.probed),
        )
        return fork, twins

    def take_over(self, base: Job, samples: Any) -> None:
        """Plans with the ranges of a job for the same model, without reading its data again.

        Other schemes split other operators, and fusion makes tensors too. Those get their ranges
        from `samples`, which are some of the base's.
        """
        self.options = replace(self.options, data_options=DataOptions())
        self.find_ranges(samples)
        ranges, names = base.ranges, range_names(self.model)
        # Repeated names are told apart by their order, which fusion may upset.
        ours, theirs = (Counter(t.name for t in each) for each in (names, range_names(base.model)))
        for tensor, name in names.items():
            is_same = ours[tensor.name] == theirs[tensor.name] and PART not in name
            if is_same and name in ranges and tensor in self.spans:
                self.spans[tensor] = ranges[name]
        known = base.calibration
        self.calibration = replace(
            self.calibration,
            samples=known.samples,
            notes=known.notes,
            warnings=known.warnings,
            reservoirs={},
        )
        self.make_plan()

    def make_plan(self) -> None:
        self.forms.split(self.spans)
        self.plan = planning.plan(self.model, self.forms.precisions, self.spans, self.options)

    def finish(self) -> Model:
        """The verified model. Layers that LiteRT would get wrong go back to float, if allowed."""
        self.options.announce("quantizing")
        target = "tflite" if self.options.default.scheme.origin is Origin.TFLITE else None
        while True:
            assembly = Assembly(
                self.model, self.plan, self.spans if self.options.save_min_max else {}
            )
            source.forget_marks(assembly.model, self.original)
            diagnostics = verify(assembly.model, target=target)
            obstacles = self._obstacles(assembly, diagnostics)
            if not obstacles:
                break
            if not self.forms.split(self.spans, obstacles):
                self.forms.leave_in_float(obstacles)
            self.make_plan()
        for each in diagnostics:
            if each.code == "target":
                self.notes.warnings.append(f"{each.place}: {each.message}")
        return checked(assembly.model, [each for each in diagnostics if each.code != "target"])

    def _obstacles(self, assembly: Assembly, diagnostics: list[Diagnostic]) -> dict[Node, str]:
        obstacles: dict[Node, str] = {}
        for each in diagnostics:
            if each.severity is Severity.ERROR and None not in (each.subgraph, each.operator):
                node = assembly.model.graphs[each.subgraph or 0].nodes[each.operator or 0]
                if (origin := assembly.origins.get(node)) in self.forms.precisions:
                    obstacles.setdefault(origin, each.message)
        return obstacles

    def given_spans(self) -> Spans:
        if self.options.ranges is None:
            return {}
        tensors = {name: tensor for tensor, name in range_names(self.model).items()}
        ranges = Ranges.of(self.options.ranges)
        for name in ranges:
            # Which operators fall into parts depends on the scheme.
            if name not in tensors and PART not in name:
                remedy = suggestion(name, tensors) or "calibrate this model again"
                raise OptionError(
                    f"the ranges name {quoted(name)}, which is no float tensor; {remedy}"
                )
        return {tensors[name]: span for name, span in ranges.items() if name in tensors}


def checked(model: Model, diagnostics: list[Diagnostic]) -> Model:
    if errors := [str(each) for each in diagnostics if each.severity is Severity.ERROR]:
        raise QuantizationError("\n".join(["the result would not pass verification:", *errors]))
    return model
