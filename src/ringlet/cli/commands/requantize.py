"""`ringlet requantize`."""

from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_model


def command(
    model: options.ModelPath,
    output: options.ModelOutput,
    dtype: Annotated[str, flag(metavar="int8|uint8", help="The type that the model gets.")],
    json: options.Json = False,
) -> None:
    """Turn an int8 model into a uint8 one, or back.

    \b
    Examples:
      ringlet requantize old.uint8.tflite --dtype int8 -o net.int8.tflite
      ringlet requantize net.int8.tflite --dtype uint8 -o net.uint8.circle
    """
    from ringlet.quantizer import requantize

    check_output(output, MODEL_SUFFIXES, model)
    save_model(requantize(model, dtype), output, json)
