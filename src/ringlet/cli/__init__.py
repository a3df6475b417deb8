"""The command line. Each module of `commands` is a command; heavy imports wait until it runs."""

from __future__ import annotations

import gc
import io
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from ringlet.cli.program import program
from ringlet.errors import OptionError, RingletError

_FAULT, _USAGE, _INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Exits with 0 on success, 1 if the model or data is at fault, and 2 on wrong usage."""
    _prepare_streams()
    try:
        try:
            status = _run(list(sys.argv[1:] if arguments is None else arguments))
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        status = _INTERRUPTED
    except OSError as error:
        # Files have errors of their own, so this is standard output: a full disk or a closed pipe.
        if not isinstance(error, BrokenPipeError):
            print(f"error: {error}", file=sys.stderr)
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = _FAULT
    if arguments is None:
        # Spares the process its last collection, a tenth of a quick command's time.
        gc.freeze()
    sys.exit(status)


def _prepare_streams() -> None:
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream is None:
            setattr(sys, name, io.StringIO())
        elif isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def _run(arguments: list[str]) -> int:
    if arguments[:1] == ["help"]:
        arguments = [*arguments[1:2], "--help"]
    try:
        return program.main(arguments, "ringlet", standalone_mode=False) or 0
    except click.Abort as abort:
        # Click wraps an EOFError in this too, and that is no interrupt.
        raise abort.__cause__ or abort from None
    except click.exceptions.NoArgsIsHelpError as help:
        help.show()
        return _USAGE
    except (click.UsageError, RingletError, MemoryError) as error:
        from ringlet.cli.failures import explain

        explain(error, program.get_command(click.Context(program), arguments[0]))
        return _USAGE if isinstance(error, click.UsageError | OptionError) else _FAULT
