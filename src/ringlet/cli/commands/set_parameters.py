"""`ringlet set-parameters`."""

from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import flag
from ringlet.cli.outputs import MODEL_SUFFIXES, check_output
from ringlet.cli.saving import save_model
from ringlet.errors import OptionError


def command(
    model: options.ModelPath,
    output: options.ModelOutput,
    force: Annotated[
        list[str] | None,
        flag(metavar="TENSOR=SCALE,ZERO", help="Give a tensor these parameters. Repeatable."),
    ] = None,
    copy: Annotated[
        list[str] | None,
        flag(metavar="TENSOR=SOURCE", help="Give a tensor those of another. Repeatable."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Force or copy the scale and zero point of tensors.

    Tensors that must have the same parameters follow, and constants and biases are encoded anew.
    Copies are made after forcing.

    \b
    Examples:
      ringlet set-parameters net.tflite --force image=0.0078125,0 -o forced.tflite
      ringlet set-parameters net.tflite --copy state_in=state_out -o looped.tflite
    """
    from ringlet import load
    from ringlet.quantizer import copy_parameters, force_parameters

    if not (force or copy):
        raise OptionError("there is nothing to set; give --force or --copy")
    forced = {
        name: _parameters(text) for name, text in options.assignments("--force", force, "x=0.5,0")
    }
    copied = dict(options.assignments("--copy", copy, "tensor=source"))
    check_output(output, MODEL_SUFFIXES, model)
    result = force_parameters(model, forced) if forced else load(model)
    save_model(copy_parameters(result, copied) if copied else result, output, json)


def _parameters(text: str) -> tuple[float, int]:
    scale, _, zero_point = text.partition(",")
    try:
        return float(scale), int(zero_point)
    except ValueError:
        raise OptionError(
            f"--force holds {text!r}; give a scale and a zero point, as in 0.5,0"
        ) from None
