"""`ringlet merge-ranges`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import argument
from ringlet.cli.outputs import check_output
from ringlet.cli.saving import save_ranges


def command(
    files: Annotated[list[Path], argument("RANGES...", "Files from `ringlet calibrate`.")],
    output: options.RangesOutput,
    json: options.Json = False,
) -> None:
    """Merge saved ranges into ones that cover them all.

    \b
    Example:
      ringlet merge-ranges day.json night.json -o all.json
    """
    from ringlet import Ranges

    check_output(output, (".json",), *files)
    save_ranges(Ranges.of(files), output, json)
