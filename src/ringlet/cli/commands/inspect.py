"""`ringlet inspect`."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from ringlet.cli import offers, options
from ringlet.cli.flags import flag
from ringlet.errors import RingletError

if TYPE_CHECKING:
    from ringlet.micro import Needs

_MOST_PLANNED_BYTES = 1 << 20


def command(
    model: options.ModelPath,
    brief: Annotated[bool, flag("--brief", help="Leave out the table of layers.")] = False,
    target: Annotated[
        str | None,
        flag(
            metavar="NAME",
            help="Plan for c, cortex-m4 or cortex-m55.",
            offers=offers.EXPORT_TARGETS,
        ),
    ] = None,
    json: options.Json = False,
) -> None:
    """Show a model's inputs, outputs, layers and size.

    It reads invalid models too. The JSON also has every operand, scale and option.
    For a model of up to 1 MiB, or with --target, it shows the RAM and flash of an export.

    \b
    Examples:
      ringlet inspect net.tflite
      ringlet inspect net.tflite --json | jq '.subgraphs[0].inputs'
    """
    from dataclasses import asdict

    from ringlet import summarize
    from ringlet.report.firmware import needs_lines
    from ringlet.report.summary import summary_lines
    from ringlet.report.terminal import show, show_json

    summary = summarize(model)
    is_planned = target or (summary.file_bytes or 0) <= _MOST_PLANNED_BYTES
    if json:
        show_json(asdict(summary) | {"export": _needs(model, target) if is_planned else None})
        return
    # Planning takes longer than all the rest, so the rest does not wait for it.
    show(*summary_lines(summary, str(model), with_layers=not brief))
    if is_planned and (needs := _needs(model, target)):
        show("", *needs_lines(needs))


def _needs(model: Path, target: str | None) -> Needs | None:
    """Why a model cannot be exported is an error only for those who name a target."""
    from ringlet.micro import Firmware

    try:
        return Firmware(model, target=target or "c").needs
    except RingletError:
        if target:
            raise
        return None
