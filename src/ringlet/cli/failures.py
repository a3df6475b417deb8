"""Says what went wrong, in the command line's own terms."""

from __future__ import annotations

import re

import click

from ringlet.cli.flags import Subcommand
from ringlet.errors import InvalidModelError, OptionError, RingletError
from ringlet.report.diagnostics import error_lines
from ringlet.report.terminal import show

# Python's names for the flags that are called otherwise.
_PARAMETERS = {
    "evaluation": "test_data",
    "input_shapes": "shape",
    "layers": "layer",
    "samples": "data",
    "shapes": "shape",
}
_QUOTED = r""""[^"]*"|(?<!\w)'[^']*'"""
_INTRODUCED = r"the (?:data )?options? (?P<names>[a-z_]+(?: (?:and|or) [a-z_]+)?)"
# In an OptionError: the subject of the sentence, or a word that only Python would write.
_BARE = r"(?P<name>^[a-z]+(?= (?:is|names|gives) )|(?<!\S)[a-z]+(?:_[a-z]+)+(?![^\s,;]))"


def explain(error: Exception, command: click.Command | None) -> None:
    if isinstance(error, click.UsageError):
        error = RingletError(_usage(error, command))
    elif isinstance(error, MemoryError):
        error = RingletError("out of memory; use a smaller model, batch or data set")
    elif not isinstance(error, InvalidModelError):
        error = RingletError(_with_flags(error, command))
    show(*error_lines(error), stderr=True)


def _usage(error: click.UsageError, command: click.Command | None) -> str:
    message = error.format_message().removesuffix(".")
    lines = [message[0].lower() + message[1:]]
    if isinstance(command, Subcommand):
        lines.append(f"  for example: {command.examples[0]}")
        lines.append(f"  all options: ringlet {command.name} --help")
    return "\n".join(lines)


def _with_flags(error: Exception, command: click.Command | None) -> str:
    """Messages name options as Python callers write them."""
    options = [each for each in command.params if isinstance(each, click.Option)] if command else []
    flags = {each.name: each.opts[0] for each in options}

    def flag_for(word: str) -> str:
        return flags.get(_PARAMETERS.get(word, word), word)

    def replacement(match: re.Match[str]) -> str:
        words = match[match.lastgroup].split() if match.lastgroup else []
        is_flag = words and flag_for(words[0]) != words[0]
        return " ".join(map(flag_for, words)) if is_flag else match[0]

    patterns = [_QUOTED, _INTRODUCED, *[_BARE] * isinstance(error, OptionError)]
    return re.sub("|".join(patterns), replacement, str(error))
