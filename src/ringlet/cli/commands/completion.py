"""`ringlet completion`."""

from typing import Annotated

import click
from click.shell_completion import get_completion_class

from ringlet.cli.flags import argument
from ringlet.errors import OptionError
from ringlet.text import one_of

_SHELLS = ("bash", "zsh", "fish")


def command(shell: Annotated[str, argument("SHELL", "bash, zsh or fish.", _SHELLS)]) -> None:
    """Print the script that completes commands in a shell.

    \b
    Have the shell read it at every start:
      in ~/.bashrc                    eval "$(ringlet completion bash)"
      in ~/.zshrc, after compinit     eval "$(ringlet completion zsh)"
      in ~/.config/fish/config.fish   ringlet completion fish | source

    \b
    Example:
      ringlet completion bash > completion.bash
    """
    if shell not in _SHELLS or not (completer := get_completion_class(shell)):
        raise OptionError(f"there is no completion for {shell!r}; choose {one_of(_SHELLS)}")
    program = click.get_current_context().find_root().command
    print(completer(program, {}, "ringlet", "_RINGLET_COMPLETE").source())
