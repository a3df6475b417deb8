"""`ringlet pack`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import flag
from ringlet.cli.outputs import check_output


def command(
    model: options.ModelPath,
    output: Annotated[
        Path, flag("--output", "-o", metavar="PATH", help="The package: a folder, or a .zip file.")
    ],
    json: options.Json = False,
) -> None:
    """Write a model as an nnpackage, for ONE's runtime.

    Every command that takes a model takes such a package too.

    \b
    Examples:
      ringlet pack net.circle -o net
      ringlet pack net.circle -o net.zip
    """
    from ringlet import pack
    from ringlet.report.terminal import show, show_json, wrote

    if output.suffix.lower() == ".zip":
        check_output(output, (".zip",), model)
    pack(model, output)
    if json:
        show_json({"output": str(output)})
    else:
        show(wrote(str(output), "an nnpackage"))
