"""`ringlet quantize-weights`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from ringlet.cli import options
from ringlet.cli.calibration_options import TestData, data_sets, paths_of
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_quantized

if TYPE_CHECKING:
    from ringlet.data import DataOptions


@reads_data
def command(
    model: options.ModelPath,
    output: options.ModelOutput,
    dtype: Annotated[
        str,
        flag(
            metavar="TYPE",
            help="int8 (default), int4 or float16.",
            offers=("int8", "int4", "float16"),
        ),
    ] = "int8",
    granularity: options.Granularity = None,
    layer: options.Layers = None,
    config: options.Config = None,
    test_data: TestData = None,
    json: options.Json = False,
    *,
    reading: DataOptions,
) -> None:
    """Shrink the weights only; the arithmetic stays in float.

    It needs no data. For a microcontroller or an integer accelerator, use `ringlet quantize`.

    \b
    Examples:
      ringlet quantize-weights net.tflite -o net.w8.tflite
      ringlet quantize-weights net.tflite --dtype int4 --test-data test.npy -o net.w4.tflite
    """
    from ringlet.quantizer import quantize_weights_with_report
    from ringlet.report.terminal import progress

    evaluation = data_sets("--test-data", test_data)
    check_output(output, MODEL_SUFFIXES, model, config, *paths_of(evaluation))
    layers = options.layer_settings(config, layer)
    with progress() as bar:
        result = quantize_weights_with_report(
            model,
            dtype,
            granularity,
            evaluation=evaluation,
            layers=layers,
            data_options=reading,
            progress=bar,
        )
    save_quantized(result, output, json, is_held_out=True)
