"""`ringlet run`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ringlet.cli import options
from ringlet.cli.data_options import reads_data
from ringlet.cli.flags import flag
from ringlet.cli.outputs import check_output

if TYPE_CHECKING:
    from ringlet.data import DataOptions
    from ringlet.micro import Device
    from ringlet.runtime import Engine


@reads_data
def command(
    model: options.ModelPath,
    data: Annotated[
        Path | None,
        flag(
            "--data",
            "-d",
            metavar="PATH",
            help="The samples: a file, a folder, or circle-interpreter's input prefix.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        flag("--output", "-o", metavar="FILE", help="Save the outputs as .npy or .npz."),
    ] = None,
    output_prefix: Annotated[
        str | None,
        flag(metavar="PREFIX", help="Save output n as PREFIXn, as circle-interpreter does."),
    ] = None,
    raw: Annotated[
        bool, flag("--raw", help="Quantized inputs and outputs are codes, not real values.")
    ] = False,
    raw_output: Annotated[bool, flag("--raw-output", help="Only the outputs are codes.")] = False,
    signature: options.Signature = None,
    threads: options.Threads = 1,
    isa: options.Isa = None,
    device: options.Device = "cpu",
    half: options.Half = False,
    layout: options.Layout = None,
    core: options.Core = None,
    ram: options.Ram = None,
    json: options.Json = False,
    *,
    reading: DataOptions,
) -> None:
    """Run a model on samples, and show or save its outputs.

    A quantized model takes the same real values as its float source, and gives real values.
    Data with labels also gives the accuracy.

    \b
    Examples:
      ringlet run net.int8.tflite --data test.npz
      ringlet run net.int8.tflite --data photos/ --std 255 -o scores.npy
      ringlet run net.int8.tflite --data codes.npy --raw --json
      ringlet run net.circle --data net.circle.input --output-prefix net.circle.output
    """
    from dataclasses import asdict, replace

    from ringlet import compile
    from ringlet.data import binary
    from ringlet.predictions import SUFFIXES, Predictions, check_suffix
    from ringlet.report.firmware import measurement_lines
    from ringlet.report.predictions import prediction_lines
    from ringlet.report.terminal import show, show_json

    check_output(output, SUFFIXES, model, data)
    options.check_core(core, ram, threads, isa, device, half, layout)
    board = None if core is None else _device(model, core, ram, signature)
    engine: Engine | Device
    engine = board or compile(model, threads, device, isa, signature, half=half, layout=layout)
    if output:
        check_suffix(output, len(engine.outputs))
    numbered = binary.numbered_files(output_prefix, len(engine.outputs)) if output_prefix else []
    sources = binary.numbered_files(data, len(engine.inputs)) if data else []
    for path in numbered:
        check_output(path, (path.suffix.lower(),), model, data, *sources)
    predictions = Predictions.of(engine, data, replace(reading, raw=raw))
    if raw or raw_output or output_prefix:
        predictions = predictions.as_codes()
    if output:
        predictions.save(output)
    if output_prefix:
        binary.write_numbered(output_prefix, predictions.ports, predictions.outputs)
    saved = str(output) if output else ", ".join(map(str, numbered))
    measured = board.measurement if board else None
    if not json:
        show(*prediction_lines(predictions, Path(saved) if saved else None))
        if measured:
            show(*measurement_lines(measured, str(model)))
        return
    values = dict(zip(predictions.names, predictions.outputs, strict=True))
    show_json(
        {"samples": predictions.count, "accuracy": predictions.accuracy, "notes": predictions.notes}
        | ({"output": saved} if saved else {"outputs": values})
        | (asdict(measured) if measured else {})
    )


def _device(model: Path, core: str, ram: int | None, signature: str | None) -> Device:
    from ringlet.micro import Device

    return Device(model, core, ram=ram, signature=signature)
