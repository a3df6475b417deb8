"""`ringlet build`."""

from pathlib import Path
from typing import Annotated

from ringlet.cli import options
from ringlet.cli.flags import argument, flag


def command(
    config: Annotated[Path, argument("CFG", "An onecc file.")],
    dry_run: Annotated[
        bool, flag("--dry-run", help="Check the file and list its steps, but run none.")
    ] = False,
    json: options.Json = False,
) -> None:
    """Run an onecc file, with ONE's defaults.

    As in ONE, paths start from the current folder. Whatever cannot be honoured is an error
    before any step runs.

    \b
    Examples:
      ringlet build model.cfg
      ringlet build model.cfg --dry-run
    """
    from ringlet import build
    from ringlet.report.building import step_lines
    from ringlet.report.terminal import progress, show, show_json

    with progress() as bar:
        steps = build(config, dry_run=dry_run, progress=bar)
    if json:
        show_json({"steps": steps})
    else:
        show(*step_lines(steps, dry_run))
