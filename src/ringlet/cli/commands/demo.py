"""`ringlet demo`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import flag


def command(
    output: Annotated[
        Path | None,
        flag("--output", "-o", metavar="DIR", help="Also write the float model and its data."),
    ] = None,
    json: options.Json = False,
) -> None:
    """Quantize, verify and time a small classifier of digits.

    The model and its data come with Ringlet. --output writes them as net.tflite, samples.npy and
    test.npz, to try the other commands on. It replaces no file of yours.

    \b
    Examples:
      ringlet demo
      ringlet demo -o tour
    """
    from ringlet.demo import demo, write_files
    from ringlet.report.demo import demo_lines
    from ringlet.report.terminal import progress, show, show_json

    paths = write_files(output) if output else []
    with progress() as bar:
        result = demo(bar)
    if json:
        show_json(result)
    else:
        show(*demo_lines(result, paths))
    if not result.passes:
        raise SystemExit(1)
