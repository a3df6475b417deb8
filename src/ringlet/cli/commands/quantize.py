"""`ringlet quantize`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from ringlet.cli import offers, options
from ringlet.cli.calibration_options import Data, TestData, calibrates, data_sets, paths_of
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_quantized
from ringlet.errors import OptionError

if TYPE_CHECKING:
    from ringlet.data import DataOptions
    from ringlet.schemes import Precision


@reads_data
@calibrates
def command(
    model: options.ModelPath,
    output: options.ModelOutput,
    data: Data = None,
    dtype: Annotated[
        str | None,
        flag(
            metavar="TYPE", help="int8 (default), int16x8, uint8 or int16.", offers=offers.SCHEMES
        ),
    ] = None,
    granularity: Annotated[
        str | None, flag(metavar="channel|layer", help="Of weight scales. [default: channel]")
    ] = None,
    fast: Annotated[bool, flag("--fast", help="Plain min/max, with no refinement.")] = False,
    keep_graph: Annotated[
        bool, flag("--keep-graph", help="Neither fuse layers nor rewrite them to refine.")
    ] = False,
    min_snr: Annotated[
        float | None, flag(metavar="DB", help="Promote layers to 16 bits until outputs reach this.")
    ] = None,
    max_size: Annotated[
        int | None, flag(metavar="BYTES", help="Drop weights to int4 until the file fits this.")
    ] = None,
    save_config: Annotated[
        Path | None, flag(metavar="JSON", help="Also write the layer settings, for --config.")
    ] = None,
    weights: Annotated[
        str | None,
        flag(metavar="TYPE", help="int4, in place of the scheme's int8 weights.", offers=("int4",)),
    ] = None,
    input_type: options.InputType = None,
    output_type: options.OutputType = None,
    layer: options.Layers = None,
    config: options.Config = None,
    allow_float: Annotated[
        bool, flag("--allow-float", help="Leave operators with no quantized form in float.")
    ] = False,
    tf_style_maxpool: Annotated[
        bool, flag("--tf-style-maxpool", help="Max pools keep their input's parameters.")
    ] = False,
    test_data: TestData = None,
    ranges: Annotated[
        list[Path] | None,
        flag(metavar="JSON", help="Saved ranges, which prevail over --data. Repeat to merge."),
    ] = None,
    save_ranges: Annotated[
        Path | None, flag(metavar="JSON", help="Also write the ranges that were used.")
    ] = None,
    save_min_max: Annotated[
        bool, flag("--save-min-max", help="Keep the ranges in the model, as ONE does.")
    ] = False,
    json: options.Json = False,
    *,
    calibration: dict[str, Any],
    reading: DataOptions,
) -> None:
    """Calibrate, quantize and verify; say what it cost.

    Ranges come from --data, from --ranges, or from minima and maxima that the model carries.
    Without any, `ringlet quantize-weights` still makes a model smaller.

    \b
    Examples:
      ringlet quantize net.tflite --data samples.npy -o net.int8.tflite
      ringlet quantize net.tflite --data photos/ --mean 127.5 --std 127.5 -o net.int8.tflite
      ringlet quantize net.tflite -d samples.npy --layer 'head/*=int16x8' -o mixed.tflite
      ringlet quantize net.tflite -d samples.npy --min-snr 30 --save-config c.json -o q.tflite
      ringlet quantize net.circle -d samples.h5 --dtype uint8 --config mixed.json -o q.circle
    """
    from ringlet import quantize_with_report
    from ringlet.report.terminal import progress

    samples, evaluation = data_sets("--data", data), data_sets("--test-data", test_data)
    sources = [model, config, *(ranges or ()), *paths_of(samples, evaluation)]
    check_output(output, MODEL_SUFFIXES, *sources)
    check_output(save_ranges, (".json",), *sources)
    check_output(save_config, (".json",), *sources)
    if save_ranges and save_config and save_ranges.resolve() == save_config.resolve():
        raise OptionError("--save-ranges and --save-config name one file; give each its own")
    layers = options.layer_settings(config, layer)
    _check_format(output, layers.default(dtype, granularity, weights))
    with progress() as bar:
        result = quantize_with_report(
            model,
            samples,
            dtype,
            granularity,
            evaluation=evaluation,
            fast=fast,
            keep_graph=keep_graph,
            min_snr=min_snr,
            max_size=max_size,
            weights=weights,
            input_type=input_type,
            output_type=output_type,
            layers=layers,
            allow_float=allow_float,
            tf_style_maxpool=tf_style_maxpool,
            ranges=ranges or None,
            save_min_max=save_min_max,
            data_options=reading,
            progress=bar,
            **calibration,
        )
    if save_ranges:
        result.ranges.save(save_ranges)
    if save_config:
        (result.report.configuration or layers).save(save_config)
    save_quantized(result, output, json, is_held_out=evaluation is not None)


def _check_format(output: Path, precision: Precision) -> None:
    if output.suffix.lower() == ".tflite" and not precision.fits_tflite:
        other = ", or add --granularity layer" if precision.scheme.name == "uint8" else ""
        raise OptionError(f".tflite has no {precision}; end the output's name with .circle{other}")
