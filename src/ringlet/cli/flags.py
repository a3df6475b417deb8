"""A command is a function, and its annotated parameters are its flags."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial, wraps
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import click
from click.shell_completion import CompletionItem

Command = Callable[..., None]
# The values that a shell offers, or a function that finds them from the arguments so far.
# They are no check: the Python call makes that, for its own callers too.
Offers = tuple[str, ...] | Callable[[list[str]], Iterable[str]]


@dataclass(frozen=True)
class Flag:
    # None for a positional argument; empty to be named after the parameter.
    names: tuple[str, ...] | None
    help: str
    metavar: str | None
    offers: Offers = ()


@dataclass(frozen=True)
class Section:
    """The heading under which help lists a flag."""

    title: str


def flag(*names: str, help: str, metavar: str | None = None, offers: Offers = ()) -> Flag:
    """A metavar such as "rgb|bgr" lists the offers, and "PATH" offers files."""
    if metavar and "|" in metavar:
        offers = tuple(metavar.split("|"))
    return Flag(names, help, metavar, offers)


def argument(metavar: str, help: str, offers: Offers = ()) -> Flag:
    return Flag(None, help, metavar, offers)


def flag_group(
    name: str, title: str
) -> Callable[[Callable[..., Any]], Callable[[Command], Command]]:
    """Makes a decorator of a function whose parameters are flags.

    A command with that decorator gains the flags, and gets the function's result as `name`.
    """
    return lambda group: partial(_with_flags, name, Section(title), group)


def _with_flags(
    name: str, section: Section, group: Callable[..., Any], command: Command
) -> Command:
    flags = [
        each.replace(annotation=Annotated[each.annotation, section]) for each in _parameters(group)
    ]
    own = [each for each in _parameters(command) if each.name != name]

    @wraps(command)
    def extended(**arguments: Any) -> None:
        result = group(**{each.name: arguments.pop(each.name) for each in flags})
        command(**arguments, **{name: result})

    vars(extended)["__signature__"] = inspect.Signature(own + flags)
    return extended


def _parameters(function: Callable[..., Any]) -> list[inspect.Parameter]:
    # DataOptions needs NumPy, which is not imported until a command runs.
    signature = inspect.signature(function, eval_str=True, locals={"DataOptions": object})
    return [each.replace(kind=each.KEYWORD_ONLY) for each in signature.parameters.values()]


class Subcommand(click.Command):
    """Its help is the function's docstring, and then the flags by section."""

    def __init__(self, name: str, function: Command) -> None:
        self.declared = {each.name: _Declared(each) for each in _parameters(function)}
        parameters = [each.for_click() for each in self.declared.values()]
        super().__init__(name, params=parameters, callback=function, help=inspect.getdoc(function))

    @property
    def examples(self) -> list[str]:
        lines = map(str.strip, (self.help or "").splitlines())
        return [line for line in lines if line.startswith("ringlet ")]

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for title, row in self._help_rows(ctx):
            sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            with formatter.section(title):
                formatter.write_dl(rows)

    def _help_rows(self, ctx: click.Context) -> Iterator[tuple[str, tuple[str, str]]]:
        for parameter in self.get_params(ctx):
            declared = self.declared.get(parameter.name or "")
            if declared and declared.flag.names is None:
                yield "Arguments", (declared.flag.metavar or "", declared.flag.help)
            elif row := parameter.get_help_record(ctx):
                yield declared.section if declared else "Options", row


class _Declared:
    """A parameter whose type is `Annotated[T, Flag]`, where T may be a list or optional."""

    def __init__(self, parameter: inspect.Parameter) -> None:
        self.name, self.default = parameter.name, parameter.default
        kind, *notes = get_args(parameter.annotation)
        self.flag = next(each for each in notes if isinstance(each, Flag))
        self.section = next((each.title for each in notes if isinstance(each, Section)), "Options")
        if type(None) in get_args(kind):
            kind, _ = get_args(kind)
        self.is_repeated = get_origin(kind) is list
        self.kind = get_args(kind)[0] if self.is_repeated else kind

    def for_click(self) -> click.Parameter:
        is_required = self.default is inspect.Parameter.empty
        settings: dict[str, Any] = {"required": is_required, "metavar": self.flag.metavar}
        if not is_required and self.default is not None:
            settings["default"] = self.default
        # Whoever opens a path says what is wrong with it.
        is_path = self.kind is Path
        settings["type"] = click.Path(readable=False, path_type=Path) if is_path else self.kind
        if self.is_repeated:
            settings["callback"] = lambda context, parameter, values: list(values) or None
        if self.flag.offers or self.flag.metavar == "PATH":
            settings["shell_complete"] = self._completions
        if self.flag.names is None:
            return click.Argument([self.name], nargs=-1 if self.is_repeated else 1, **settings)
        names = self.flag.names or [f"--{self.name.replace('_', '-')}"]
        settings |= {"is_flag": True} if self.kind is bool else {"multiple": self.is_repeated}
        return click.Option([*names, self.name], help=self.flag.help, **settings)

    def _completions(self, context: click.Context, _: object, start: str) -> list[CompletionItem]:
        offers = self.flag.offers
        if not offers:
            return [CompletionItem(start, type="file")]
        values = offers(context.args) if callable(offers) else offers
        return [CompletionItem(value) for value in values if value.startswith(start)]
