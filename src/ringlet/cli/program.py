"""`ringlet` itself: it finds the commands, and imports only the one that runs."""

from __future__ import annotations

import importlib
import os
import pkgutil

import click

from ringlet.cli import commands
from ringlet.cli.flags import Subcommand
from ringlet.text import printable, quoted, suggestion
from ringlet.version import __version__

_HELP = """Quantize, verify and run .tflite and .circle models: the same integers everywhere.

\b
Examples:
  ringlet demo
  ringlet quantize net.tflite --data samples.npy -o net.int8.tflite
  ringlet verify net.int8.tflite --target tflite-micro
  ringlet bench net.int8.tflite
"""
_EPILOG = """`ringlet COMMAND --help` has a command's options and examples. The exit status is 0 on
success, 1 if the model or data is at fault, and 2 on wrong usage."""

# In the order of a first job. Help lists the others after them.
_MAIN_COMMANDS = ("demo", "inspect", "quantize", "verify", "compare", "run", "bench", "export")


class _Program(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [each.name.replace("_", "-") for each in pkgutil.iter_modules(commands.__path__)]

    def get_command(self, ctx: click.Context, cmd_name: str) -> Subcommand | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{commands.__name__}.{cmd_name.replace('-', '_')}")
        return Subcommand(cmd_name, module.command)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not ctx.resilient_parsing:
            if os.path.exists(name):  # noqa: PTH110 - unlike Path's, this never raises
                remedy = f"put one before the file, as in: ringlet inspect {printable(name)}"
            else:
                remedy = suggestion(name, known) or "`ringlet --help` lists them"
            ctx.fail(f"there is no command {quoted(name)}; {remedy}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        others = [name for name in self.list_commands(ctx) if name not in _MAIN_COMMANDS]
        width = max(map(len, others))
        for title, names in (("Commands", _MAIN_COMMANDS), ("More commands", others)):
            found = filter(None, (self.get_command(ctx, name) for name in names))
            rows = [(f"{each.name:{width}}", each.get_short_help_str(100)) for each in found]
            with formatter.section(title):
                formatter.write_dl(rows)


@click.group(
    "ringlet",
    _Program,
    help=_HELP,
    epilog=_EPILOG,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, message="%(prog)s %(version)s")
def program() -> None:
    pass
