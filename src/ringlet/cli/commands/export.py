"""`ringlet export`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import offers, options
from ringlet.cli.flags import flag
from ringlet.errors import OptionError


def command(
    model: options.ModelPath,
    output: Annotated[Path, flag("--output", "-o", metavar="DIR", help="The folder to write to.")],
    name: Annotated[
        str, flag("--name", metavar="NAME", help="Starts every file and C name. [default: net]")
    ] = "net",
    target: Annotated[
        str,
        flag(
            metavar="NAME",
            help="c (default), cortex-m4 or cortex-m55.",
            offers=offers.EXPORT_TARGETS,
        ),
    ] = "c",
    ram: options.Ram = None,
    self_test: Annotated[
        bool, flag("--self-test", help="Add a test with a known input, and a CMakeLists.txt.")
    ] = False,
    c_array: Annotated[
        bool, flag("--c-array", help="Instead, write the .tflite as an array, for TFLite Micro.")
    ] = False,
    signature: options.Signature = None,
    shape: options.Shapes = None,
    json: options.Json = False,
) -> None:
    """Write a model as C source for a microcontroller.

    The code needs no interpreter and no heap, and gives the same integer results as the host.
    cortex-m4 also suits the M7 and the M33, and cortex-m55 the M85.

    \b
    Examples:
      ringlet export net.int8.tflite -o firmware --name net
      ringlet export net.int8.tflite -o firmware --target cortex-m4 --ram 20000 --self-test
    """
    from dataclasses import asdict

    from ringlet.micro import export, export_array
    from ringlet.report.firmware import array_lines, export_lines
    from ringlet.report.terminal import show, show_json

    if c_array:
        if target != "c" or ram is not None or self_test or signature or shape:
            raise OptionError("--c-array writes the model as it is; give only --output and --name")
        paths, faults = export_array(model, output, name)
        if json:
            show_json({"files": list(map(str, paths)), "diagnostics": faults})
        else:
            show(*array_lines(paths, faults))
        return
    shapes = options.input_shapes(shape)
    done = export(
        model,
        output,
        name,
        target=target,
        ram=ram,
        signature=signature,
        shapes=shapes,
        self_test=self_test,
    )
    if json:
        show_json({"files": list(map(str, done.paths))} | asdict(done.firmware.needs))
    else:
        show(*export_lines(done))
