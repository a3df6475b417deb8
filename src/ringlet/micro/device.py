"""An emulated microcontroller, used as an engine is."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ringlet.data import DataOptions, DataSource, Samples
from ringlet.errors import DataError, OptionError
from ringlet.files import StrPath
from ringlet.graph import Array, Model
from ringlet.micro.emulator import BOARDS, Measurement, check_tools, emulate
from ringlet.micro.entry import Shapes
from ringlet.micro.firmware import Firmware
from ringlet.runtime.inputs import sample_arrays
from ringlet.runtime.prediction import without_batch_axis
from ringlet.runtime.values import own_values, real_values
from ringlet.text import one_of, quoted
from ringlet.timing import first_inputs


class Device:
    """Each call builds the model and boots the board afresh, so state lasts for one call."""

    def __init__(
        self,
        model: Model | StrPath,
        target: str = "cortex-m4",
        *,
        ram: int | None = None,
        signature: str | None = None,
        shapes: Shapes | None = None,
    ) -> None:
        if target not in BOARDS:
            raise OptionError(f"cannot emulate {quoted(target)}; choose {one_of(BOARDS)}")
        check_tools()
        self.firmware = Firmware(model, target=target, ram=ram, signature=signature, shapes=shapes)
        self.inputs, self.outputs = self.firmware.inputs, self.firmware.outputs
        # Of the latest call.
        self.measurement: Measurement | None = None

    def run(self, *inputs: Array) -> list[Array]:
        """One inference in the model's own types."""
        return self.run_all([inputs])[0]

    def run_all(self, runs: Sequence[Sequence[Array]]) -> list[list[Array]]:
        """The outputs for each list of inputs in turn."""
        if not runs:
            raise DataError("there is nothing to run; give at least one list of inputs")
        checked = [sample_arrays(self.inputs, inputs, {}) for inputs in runs]
        outputs, self.measurement = emulate(self.firmware, checked)
        return outputs

    def predict(self, samples: DataSource | Samples) -> Any:
        """Real outputs for real samples: one array, or a list if there are several outputs."""
        if not isinstance(samples, Samples):
            samples = Samples(samples, self.inputs, DataOptions())
        runs = [
            inputs
            for batch in samples.batches()
            for inputs in zip(*map(own_values, batch, self.inputs), strict=True)
        ]
        outputs = [
            without_batch_axis(real_values(np.stack(values), port), port, self.inputs)
            for values, port in zip(
                zip(*self.run_all(runs), strict=True), self.outputs, strict=True
            )
        ]
        return outputs[0] if len(outputs) == 1 else outputs

    def measure(
        self, samples: DataSource | None = None, options: DataOptions | None = None
    ) -> Measurement:
        """For the first sample, or random values. The layers' counts come from a second build."""
        inputs = self.firmware.example_inputs()
        if samples is not None:
            inputs = first_inputs(self.inputs, samples, options)
        total, by_layer = (emulate(self.firmware, [inputs], each)[1] for each in (False, True))
        return replace(total, layers=by_layer.layers)
