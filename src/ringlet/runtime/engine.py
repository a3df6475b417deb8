"""Compiling a model, and running it."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import TYPE_CHECKING, Any

from ringlet.display import Displayed
from ringlet.errors import OptionError
from ringlet.graph import Array, Port, Shape
from ringlet.program import Layer
from ringlet.runtime.inputs import OPEN, batch_arrays, describe, sample_arrays
from ringlet.runtime.loader import InputShapes, Loader, unknown_signature
from ringlet.runtime.recent import Recent
from ringlet.runtime.runner import Accelerator, Runner
from ringlet.runtime.source import ModelSource, open_source

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ringlet.data import DataOptions, DataSource
    from ringlet.opencl import Device

    # The only input, or all of them in order or by name.
    Inputs = Array | Sequence[ArrayLike] | Mapping[str, ArrayLike]

MOST_THREADS = 256
# Each holds its own packed weights.
MOST_SHAPES_KEPT = 8

# By input name, in the inputs' order, or just the shape of the only input.
Shapes = Mapping[str, Sequence[int]] | Sequence[Sequence[int]] | Sequence[int]


def compile(
    model: ModelSource,
    threads: int = 1,
    device: str | Device = "cpu",
    isa: str | None = None,
    signature: str | None = None,
    shapes: Shapes | None = None,
    cache: bool = True,
    half: bool = False,
    layout: str | None = None,
) -> Engine:
    """Verifies a model, given as a Model, a path or bytes, and compiles it for this machine.

    `threads` share each inference. `isa`, or RINGLET_ISA, forces a lower instruction set.
    `signature` names the entry point, and `shapes` fixes the shapes of its inputs.
    `device` is "cpu", "opencl" or "opencl:N"; with `half`, OpenCL keeps floats in 16 bits.
    `layout`, "nchw" or "nhwc", is that of the caller's images, whichever the model has.
    """
    if layout not in (None, "nchw", "nhwc"):
        raise OptionError(f'layout is {layout!r}; use "nchw" or "nhwc"')
    if not isinstance(threads, Integral) or not 1 <= threads <= MOST_THREADS:
        raise OptionError(f"threads is {threads!r}; give a whole number from 1 to {MOST_THREADS}")
    isa = str(isa or os.environ.get("RINGLET_ISA", "")) or None
    accelerator = _accelerator(device, half)
    loader = Loader(open_source(model), isa, int(threads), cache, device=accelerator, layout=layout)
    engine = Engine(loader, signature, _input_shapes(shapes))
    is_open = any(OPEN in port.shape_signature for port in engine.inputs)
    if not is_open and all(engine._first.signatures.values()):
        loader.source = None
    return engine


class Engine(Displayed):
    """A compiled model, made by `ringlet.compile`. Any number of threads may use it at once."""

    def __init__(self, loader: Loader, signature: str | None, shapes: InputShapes) -> None:
        self._loader, self._signature = loader, signature
        self._first = self._runner = runner = loader.runner(signature, shapes)
        self._idle = runner.idle
        self._shapes = tuple(port.shape for port in runner.inputs)
        self._names = tuple(port.name for port in runner.inputs)
        self._reshaped: Recent[Runner] = Recent(MOST_SHAPES_KEPT)
        self._quantizers: Recent[list[Runner | None]] = Recent(MOST_SHAPES_KEPT)
        self._siblings: dict[str, Engine] = {}
        self.inputs: list[Port] = list(runner.inputs)
        self.outputs: list[Port] = list(runner.outputs)
        self.signatures: list[str] = list(runner.signatures)
        self.isa: str = runner.isa
        self.threads: int = loader.threads
        self.is_stateful: bool = runner.is_stateful

    @property
    def layers(self) -> list[Layer]:
        """The operators that run as one, for the input shapes that were last run or timed."""
        return self._runner.layers

    @property
    def arena_bytes(self) -> int:
        """The working memory of one inference."""
        return self._runner.arena_bytes

    def run(
        self, /, *inputs: ArrayLike | Mapping[str, ArrayLike], **named: ArrayLike
    ) -> list[Array]:
        """One inference in the model's own types. Inputs go by position, name or in one mapping."""
        # Every bytecode counts here: the gateway checks the inputs and declines what it must.
        if not named:
            idle = self._idle
            try:
                session = idle.pop()
            except IndexError:
                pass
            else:
                try:
                    if (outputs := session.call(*inputs)) is not None:
                        return outputs
                finally:
                    idle.append(session)
            if len(inputs) == 1 and isinstance(inputs[0], dict):
                named, inputs = inputs[0], ()
        if named and not inputs and tuple(named) == self._names:
            return self.run(*named.values())
        arrays = sample_arrays(self.inputs, inputs, named)
        return self._switch_to(arrays).run(arrays)

    def run_batch(self, inputs: Inputs) -> list[Array]:
        """`run` for each sample in turn. Inputs and outputs have a leading axis of samples."""
        arrays = batch_arrays(self.inputs, inputs)
        runner = self._runner_for(tuple(array.shape[1:] for array in arrays))
        return runner.run_samples(arrays, len(arrays[0]))

    def predict(self, samples: DataSource, options: DataOptions | None = None) -> Any:
        """Real outputs for real samples: one array, or a list if there are several outputs.

        The axis of samples takes the place of a batch axis of 1. All cores are used, unless
        the model has state: then the samples run in order.
        """
        from ringlet.data import DataOptions, Samples
        from ringlet.runtime.prediction import predict, without_batch_axis

        if not isinstance(samples, Samples):
            samples = Samples(samples, self.inputs, options or DataOptions())
        elif options is not None or _forms(samples.ports) != _forms(self.inputs):
            raise OptionError(
                f"give Samples that were made for {describe(self.inputs)}, and no options"
            )
        with self._loader.state.lock if self.is_stateful else nullcontext():
            outputs = predict(samples, self._with_quantizers, self.is_stateful)
        outputs = [
            without_batch_axis(*pair, self.inputs)
            for pair in zip(outputs, self.outputs, strict=True)
        ]
        return outputs[0] if len(outputs) == 1 else outputs

    def reset(self) -> None:
        """Gives the model's state, which all its signatures share, its first values again."""
        self._loader.state.reset()

    def signature(self, name: str) -> Engine:
        """The engine for one of `signatures`. It shares this one's state."""
        if name not in self.signatures:
            raise unknown_signature(name, self.signatures)
        if self._first.signatures[name]:
            return self
        if name not in self._siblings:
            self._siblings[name] = Engine(self._loader, name, {})
        return self._siblings[name]

    def time_layers(self, inputs: Inputs) -> list[float]:
        """Runs one inference, and gives the seconds that each of `layers` took."""
        given = inputs if isinstance(inputs, list | tuple) else [inputs]
        arrays = sample_arrays(self.inputs, given, {})
        return self._switch_to(arrays).time_layers(arrays)

    def scramble(self) -> None:
        """Fills the working memory with junk, for tests that no result depends on it."""
        self._runner.scramble()

    def _switch_to(self, arrays: Sequence[Array]) -> Runner:
        runner = self._runner = self._runner_for(tuple([array.shape for array in arrays]))
        self._idle = runner.idle
        return runner

    def _runner_for(self, shapes: tuple[Shape, ...]) -> Runner:
        if shapes == self._shapes:
            return self._first
        return self._reshaped.get(
            shapes, lambda: self._loader.runner(self._signature, dict(enumerate(shapes)))
        )

    def _with_quantizers(self, shapes: tuple[Shape, ...]) -> tuple[Runner, list[Runner | None]]:
        from ringlet.runtime.prediction import quantizer

        host = self._loader

        def load(port: Port) -> Runner | None:
            if (model := quantizer(port)) is None:
                return None
            return Loader(open_source(model), host.isa, 1, host.uses_cache).runner(None, {})

        runner = self._runner_for(shapes)
        return runner, self._quantizers.get(shapes, lambda: list(map(load, runner.inputs)))

    def __repr__(self) -> str:
        return f"<Engine for {self.isa}: {describe(self.inputs)} -> {describe(self.outputs)}>"


def _accelerator(device: str | Device, half: bool) -> Accelerator | None:
    if device == "cpu":
        if half:
            raise OptionError('the option half is for OpenCL; set device to "opencl", or drop it')
        return None
    from ringlet.opencl import Device, find_device

    if isinstance(device, str) and device.partition(":")[0] == "opencl":
        device = find_device(device)
    if not isinstance(device, Device):
        raise OptionError(f'device is {device!r}, which is unknown; use "cpu" or "opencl"')
    return replace(device, uses_half_precision=bool(half))


def _forms(ports: list[Port]) -> list[object]:
    """All that `Samples` asks of inputs: their shapes, and their types unless they are real."""
    return [(p.shape_signature, bool(p.quant or p.dtype.is_float) or p.dtype) for p in ports]


def _input_shapes(shapes: Any) -> InputShapes:
    try:
        if isinstance(shapes, Mapping):
            pairs: list[tuple[str | int, Any]] = [(str(name), shapes[name]) for name in shapes]
        else:
            items = [] if shapes is None else list(shapes)
            pairs = list(enumerate([items] if items and isinstance(items[0], Integral) else items))
        chosen = {name: tuple(map(operator.index, shape)) for name, shape in pairs}
        if all(size >= 0 for shape in chosen.values() for size in shape):
            return chosen
    except TypeError:
        pass
    raise OptionError(
        f'shapes is {shapes!r}; give sizes for each input, as in {{"x": (1, 96, 96, 3)}}'
    )
