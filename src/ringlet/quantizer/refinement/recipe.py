"""Runs the steps of refinement, and keeps them only where they are seen to help."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cache
from itertools import count

import numpy as np
from threadpoolctl import threadpool_limits

from ringlet.errors import RingletError
from ringlet.graph import Graph, Model, Node, Tensor
from ringlet.layer_settings import LayerSettings
from ringlet.quantizer import running
from ringlet.quantizer.boundary import boundary_types
from ringlet.quantizer.evaluation import QuantizedModel
from ringlet.quantizer.job import Job
from ringlet.quantizer.refinement.clipping import choose_ranges
from ringlet.quantizer.refinement.correcting import correct
from ringlet.quantizer.refinement.draft import Draft
from ringlet.quantizer.refinement.equalizing import equalize
from ringlet.quantizer.refinement.linear import Linear
from ringlet.quantizer.refinement.observing import Observations, observe
from ringlet.quantizer.refinement.rewrites import rewrite
from ringlet.quantizer.refinement.scoring import Score, score
from ringlet.quantizer.refinement.walking import NodeRunner, can_walk
from ringlet.quantizer.report import Refinement
from ringlet.quantizer.reservoir import FEWEST_SAMPLES, Subset
from ringlet.quantizer.source import tensor_at

# With less than this share of plain min/max's noise, no simpler recipe is tried.
_CLEAR_GAIN = 0.4
# With so many set aside, those that taught are too many to have been learnt by heart.
_MANY_SET_ASIDE = 16
# Below this, a standard error says too little to go by alone.
_FEW_SET_ASIDE = 4


class Step(Enum):
    """A recipe is one of these with all that follow it."""

    EQUALIZATION = "equalization"
    RANGES = "ranges by error"
    CORRECTION = "weight and bias correction"


@dataclass(frozen=True)
class Outcome:
    job: Job
    quantized: QuantizedModel
    refinement: Refinement | None = None
    # On the samples set aside.
    score: Score | None = None
    # The layer settings that a budget led to.
    configuration: LayerSettings | None = None

    @property
    def model(self) -> Model:
        return self.quantized.model


@dataclass(frozen=True, eq=False)
class _Attempt:
    job: Job
    quantized: QuantizedModel
    score: Score
    steps: list[Step]
    rewrites: list[str]


class Refiner:
    """Holds the samples of a calibrated job, for that job and for variants of it."""

    def __init__(self, job: Job) -> None:
        # By the entry's position.
        self.learning: dict[int, Subset] = {}
        self.set_aside: dict[int, Subset] = {}
        self._runner = NodeRunner(job.options.threads)
        called = {sub for g in job.model.graphs for node in g.nodes for sub in node.subgraphs()}
        for position, entry in enumerate(job.entries):
            reservoir = job.calibration.reservoirs.get(entry)
            is_enough = reservoir is not None and len(reservoir) >= FEWEST_SAMPLES
            if reservoir and is_enough and entry.graph not in called and can_walk(entry.graph):
                self.learning[position], self.set_aside[position] = reservoir.split()

    def refined(self, job: Job) -> Outcome:
        """The best of the recipes, which may be plain min/max. The job must have its plan."""
        quantized = QuantizedModel(job.finish(), job.options)
        if not self.learning or not job.forms.precisions:
            return Outcome(job, quantized)
        try:
            plain = _Attempt(job, quantized, self._score(job, quantized), [], [])
            # Sums split over threads differ in their last bits, and rounding makes codes of those.
            with threadpool_limits(1), np.errstate(all="ignore"):
                best = self._best(plain, self._attempts(job))
        except RingletError as error:
            job.notes.warnings.append(
                f"nothing was refined, as a calibration sample fails: {error}"
            )
            return Outcome(job, quantized)
        for position, subset in self.set_aside.items():
            best.job.calibration.kept[best.job.entries[position]] = subset.one_by_one()
        refinement = Refinement(
            steps=[step.value for step in best.steps],
            rewrites=best.rewrites,
            learning_samples=sum(len(each.inputs[0]) for each in self.learning.values()),
            samples_set_aside=sum(len(each.inputs[0]) for each in self.set_aside.values()),
            plain_signal_to_noise_db=plain.score.decibels(),
            signal_to_noise_db=best.score.decibels(),
        )
        return Outcome(best.job, best.quantized, refinement, best.score)

    def samples(self, job: Job) -> object:
        """All that were kept, as a data set."""
        by_key = {}
        for position, learning in self.learning.items():
            pairs = zip(self.set_aside[position].inputs, learning.inputs, strict=True)
            arrays = [np.concatenate(pair) for pair in pairs]
            samples = list(zip(*arrays, strict=True)) if len(arrays) > 1 else arrays[0]
            by_key[job.entries[position].key] = samples
        return by_key if len(job.entries) > 1 else next(iter(by_key.values()))

    def _score(self, job: Job, quantized: QuantizedModel) -> Score:
        job.options.announce("judging")
        return score(quantized, self.set_aside)

    def _best(self, plain: _Attempt, attempts: Iterator[_Attempt]) -> _Attempt:
        """The one with the least noise that can be trusted, as a share of plain min/max's."""

        @cache
        def on_all_samples(attempt: _Attempt) -> Score:
            return attempt.score + score(attempt.quantized, self.learning)

        best, least, judges = plain, 1.0, plain.score.samples
        for attempt in attempts:
            noise = attempt.score.relative_noise(plain.score)
            is_clear = noise < _CLEAR_GAIN
            if not is_clear and judges >= _MANY_SET_ASIDE:
                # A classifier errs on its few doubtful samples, so the margin can hide any gain.
                wider = on_all_samples(attempt).relative_noise(on_all_samples(plain))
                noise = min(noise, max(wider, attempt.score.relative_noise(plain.score, 0)))
            # Gains can clip inputs unlike any that were seen, which few judges seldom show.
            is_risky = Step.EQUALIZATION in attempt.steps or judges < _FEW_SET_ASIDE
            bar = 1 - 1 / judges if is_risky else 1
            if noise < min(least, bar):
                best, least = attempt, noise
            if is_clear:
                break
        return best

    def _attempts(self, job: Job) -> Iterator[_Attempt]:
        """From all steps to the last alone, without those that would repeat the one before."""
        steps, observed = list(Step), {}
        if job.options.method == "minmax":
            observed = self._observe(job)
        else:
            steps = [Step.CORRECTION]
        while steps:
            try:
                attempt = self._attempt(job, observed, steps)
            except (RingletError, np.linalg.LinAlgError):
                # Other ranges have met a limit of some kernel, or huge values one of float32.
                del steps[0]
                continue
            if attempt is None:
                return
            yield attempt
            del steps[: steps.index(attempt.steps[0]) + 1]

    def _observe(self, job: Job) -> dict[int, Observations]:
        """Masks, fills and the caller's own ranges are not the recipe's to change."""
        free, observed = job.calibration.seen.keys() - job.given_spans().keys(), {}
        for position, subset in self.learning.items():
            graph = job.entries[position].graph
            keep_state = running.keeps_state(graph, job.options)
            tick = _ticker(job, "observing layers", len(graph.nodes))
            found = observe(graph, subset.inputs, self._runner, keep_state, tick)
            observed[position] = {tensor: found[tensor] for tensor in found if tensor in free}
        return observed

    def _attempt(
        self, plain: Job, observed: dict[int, Observations], steps: list[Step]
    ) -> _Attempt | None:
        job, twins = plain.forked()
        shared, options = _shared_weights(job.model), job.options
        boundary = boundary_types(job.model, options)
        ports = {t for place in boundary if boundary[place].bits == 8 and (t := tensor_at(place))}
        drafts: dict[int, Draft] = {}
        rewrites: list[str] = []
        for position in self.learning:
            graph = job.entries[position].graph
            observations = {twins[t]: each for t, each in observed.get(position, {}).items()}
            draft = drafts[position] = Draft(
                graph, job.forms.precisions, job.spans, observations, shared, self._runner, ports
            )
            draft.narrow_to_visible()
            if Step.EQUALIZATION in steps:
                rewrites += rewrite(draft, _rewritable(job, graph))
                equalize(draft)
            if Step.RANGES in steps:
                choose_ranges(draft)
            job.calibration.seen |= {tensor: job.spans[tensor] for tensor in draft.gains}
            graph.forget_unused_tensors()
        has_effect = {
            Step.EQUALIZATION: bool(rewrites) or any(draft.gains for draft in drafts.values()),
            Step.RANGES: any(job.spans[twins[t]] != span for t, span in plain.spans.items()),
            Step.CORRECTION: any(map(Linear.of, job.forms.precisions)),
        }
        if not (taken := [step for step in steps if has_effect[step]]):
            return None
        job.make_plan()
        for position, draft in drafts.items() if Step.CORRECTION in taken else ():
            keep_state = running.keeps_state(draft.graph, options)
            tick = _ticker(job, "correcting layers", len(draft.graph.nodes))
            correct(draft, job.plan, self.learning[position].inputs, keep_state, tick)
        quantized = QuantizedModel(job.finish(), options)
        return _Attempt(job, quantized, self._score(job, quantized), taken, rewrites)


def _rewritable(job: Job, graph: Graph) -> list[Node]:
    """A setting that names an operator must still find it when the result is verified."""
    options, precisions = job.options, job.forms.precisions
    if options.keep_graph:
        return []
    if any(setting.operator for setting in options.settings.layers):
        return [node for node in graph.nodes if precisions.get(node) == options.default]
    return list(graph.nodes)


def _ticker(job: Job, stage: str, total: int) -> Callable[[], None]:
    done = count(1)
    return lambda: job.options.announce(stage, next(done), total)


def _shared_weights(model: Model) -> set[Tensor]:
    """By content, since that is how files share them."""
    layers = filter(None, (Linear.of(node) for graph in model.graphs for node in graph.nodes))
    keys = [(each.operator.weights.tensor, hash(each.matrix.tobytes())) for each in layers]
    readers = Counter(key for _, key in keys)
    return {tensor for tensor, key in keys if readers[key] > 1}
