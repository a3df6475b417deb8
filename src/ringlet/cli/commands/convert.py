"""`ringlet convert`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import argument, flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_model
from ringlet.errors import OptionError


def command(
    model: options.ModelPath,
    destination: Annotated[
        Path | None, argument("[OUTPUT]", "The model to write: .tflite or .circle.")
    ] = None,
    output: Annotated[
        Path | None, flag("--output", "-o", metavar="FILE", help="The same as OUTPUT.")
    ] = None,
    json: options.Json = False,
) -> None:
    """Convert between .tflite and .circle.

    The output's suffix decides the format. Where a pool or a slice changes the scale, as in ONE's
    models, a .tflite file gets a QUANTIZE, so that it means the same in TFLite's runtimes.

    \b
    Examples:
      ringlet convert net.tflite -o net.circle
      ringlet convert net.circle net.tflite
    """
    from ringlet import load

    if (destination and output) or not (output := output or destination):
        raise OptionError("name one output, as in: ringlet convert net.tflite -o net.circle")
    check_output(output, MODEL_SUFFIXES, model)
    save_model(load(model), output, json)
