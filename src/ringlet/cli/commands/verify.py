"""`ringlet verify`."""

from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import flag


def command(
    model: options.ModelPath,
    dtype: options.Dtype = None,
    granularity: options.Granularity = None,
    target: Annotated[
        str | None,
        flag(
            metavar="RUNTIME",
            help="Also check for tflite, tflite-micro or one.",
            offers=("tflite", "tflite-micro", "one"),
        ),
    ] = None,
    layer: options.Layers = None,
    config: options.Config = None,
    input_type: options.InputType = None,
    output_type: options.OutputType = None,
    strict: Annotated[bool, flag("--strict", help="Fail on warnings too.")] = False,
    json: options.Json = False,
) -> None:
    """List every structural and quantization fault of a model.

    The options state what is expected; whatever they leave out is inferred from the file.

    \b
    Examples:
      ringlet verify net.int8.tflite
      ringlet verify net.int8.tflite --dtype int8 --target tflite-micro
      ringlet verify net.circle --dtype uint8 --granularity layer --config mixed.json
    """
    from ringlet import verify
    from ringlet.report.diagnostics import verdict_lines
    from ringlet.report.terminal import show, show_json

    layers = options.layer_settings(config, layer)
    found = verify(model, dtype, granularity, target, layers, input_type, output_type)
    errors = sum(each.severity == "error" for each in found)
    passes = not (found if strict else errors)
    if json:
        counts = {"errors": errors, "warnings": len(found) - errors}
        show_json({"model": str(model), "passes": passes, **counts, "diagnostics": found})
    else:
        show(*verdict_lines(str(model), found, passes, target))
    raise SystemExit(0 if passes else 1)
