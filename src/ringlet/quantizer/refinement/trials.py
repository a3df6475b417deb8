"""Quantizes a model again under further layer settings, without reading its data again."""

from __future__ import annotations

import glob
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ringlet.errors import QuantizationError
from ringlet.graph import Node
from ringlet.layer_settings import PART, LayerSetting, LayerSettings
from ringlet.quantizer.job import Job
from ringlet.quantizer.refinement.recipe import Outcome, Refiner
from ringlet.quantizer.refinement.scoring import score
from ringlet.quantizer.reservoir import FEWEST_SAMPLES

# In standard errors. The search stops at the first choice that passes, which favours a lucky one.
_MARGIN_SET_ASIDE, _MARGIN_LEARNT = 1.0, 3.0


class Trials:
    def __init__(self, job: Job, refiner: Refiner) -> None:
        if len(refiner.learning) < len(job.entries):
            raise QuantizationError(
                f"a budget needs at least {FEWEST_SAMPLES} different samples, fixed shapes and no "
                "resource variables; give more samples, or choose the layers with the option layers"
            )
        self.job, self.refiner = job, refiner
        self.first = self._configured(refiner.refined(job), job.options.settings)
        graphs = job.original.graphs
        self._names = Counter(t.name for g in graphs for node in g.nodes for t in node.outputs)

    def decibels(self, outcome: Outcome) -> float:
        """What other samples can be trusted to reach.

        Those set aside show overfitting. Only the many others show rare errors.
        """
        if outcome.score is None:
            return math.inf
        learnt = score(outcome.quantized, self.refiner.learning)
        return min(outcome.score.decibels(_MARGIN_SET_ASIDE), learnt.decibels(_MARGIN_LEARNT))

    def layer_name(self, node: Node) -> str | None:
        """What a setting would call the node. None if it cannot, or the caller has chosen."""
        if self.first.job.forms.precisions.get(node) != self.job.options.default:
            return None
        name = node.outputs[0].name if node.outputs else ""
        return next((each for each in (name, name.split(PART)[0]) if each in self._names), None)

    def setting(self, name: str, **precision: Any) -> LayerSetting:
        """Only a pattern can choose layers whose name repeats."""
        if self._names[name] == 1:
            return LayerSetting(name=name, **precision)
        return LayerSetting(pattern=glob.escape(name), **precision)

    def attempt(self, chosen: Sequence[LayerSetting]) -> Outcome:
        base = self.job
        settings = replace(base.options.settings, layers=[*chosen, *base.options.settings.layers])
        job = Job.fused(base.original, replace(base.options, layers=settings))
        job.take_over(base, self.refiner.samples(job))
        return self._configured(self.refiner.refined(job), settings)

    def _configured(self, outcome: Outcome, settings: LayerSettings) -> Outcome:
        default = self.job.options.default
        whole = LayerSettings(settings.layers, default.scheme.name, default.granularity.value)
        return replace(outcome, configuration=whole)
