"""The layout of `--help`: the everyday options first, and then the others in named groups.

Typer's own layout prints a Python type after every switch and argument, and has no setting to stop
that. Parameters and contexts are typed `Any`, since recent Typers keep their classes private.
"""

import inspect
import shutil
import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from manyshot.core.declarations import Heading

_NARROWEST, _WIDEST = 60, 100
_INDENT, _TERM_WIDTH, _GAP = 2, 24, 2
_EXIT_USAGE = 2

_F = TypeVar("_F", bound=Callable[..., Any])
_Entry = tuple[str, str]
"""What to type, and what it means."""


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = (each for each in self.params if _is_argument(each))
        return ["[OPTIONS]", *(_term(a) if a.required else f"[{_term(a)}]" for a in arguments)]

    def get_help(self, ctx: Any) -> str:
        return _page(self, ctx, _parameter_sections(self, ctx))


class _Group(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if not args:  # With `no_args_is_help`, Typer would expect the page to have printed itself.
            typer.echo(self.get_help(ctx))
            raise typer.Exit(_EXIT_USAGE)
        return super().parse_args(ctx, args)

    def get_help(self, ctx: Any) -> str:
        sections: dict[str, list[_Entry]] = {}
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            heading = panel if isinstance(panel, str) else "Commands"
            sections.setdefault(heading, []).append((name, _paragraphs(command)[0]))
        sections["Options"] = [_entry(option) for option in self.get_params(ctx)]
        page = _page(self, ctx, sections)
        return f"{page}\n\nFor a command's options: {ctx.command_path} COMMAND --help"


class App(typer.Typer):
    """A Typer whose commands all have this layout."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(cls=_Group, **settings)

    def command(self, name: str | None = None, **settings: Any) -> Callable[[_F], _F]:
        return super().command(name, cls=_Command, **settings)


def _parameter_sections(command: Any, ctx: Any) -> dict[str, list[_Entry]]:
    sections: dict[str, list[_Entry]] = {heading: [] for heading in ("Arguments", *Heading)}
    for parameter in command.get_params(ctx):
        sections[_heading(parameter)].append(_entry(parameter))
    return sections


def _heading(parameter: Any) -> str:
    if _is_argument(parameter):
        return "Arguments"
    if "--help" in parameter.opts:
        return Heading.OTHER
    return parameter.rich_help_panel or Heading.EVERYDAY


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _entry(parameter: Any) -> _Entry:
    return _term(parameter), f"{parameter.help} {_note(parameter)}".rstrip()


def _term(parameter: Any) -> str:
    value = parameter.metavar or parameter.name.upper()
    if _is_argument(parameter):
        return str(value) if parameter.nargs == 1 else f"{value}..."
    short_first = sorted(parameter.opts, key=lambda spelling: spelling.startswith("--"))
    spellings = ", ".join([*short_first, *parameter.secondary_opts])
    return spellings if parameter.is_flag else f"{spellings} {value}"


def _note(parameter: Any) -> str:
    if _is_argument(parameter):
        return ""  # The usage line shows which may be left out.
    if parameter.required:
        return "Required."
    if parameter.is_flag:
        return "On by default." if parameter.default else ""
    return "" if parameter.default in (None, "") else f"Default: {parameter.default}."


def _paragraphs(command: Any) -> list[str]:
    return [" ".join(text.split()) for text in inspect.cleandoc(command.help).split("\n\n")]


def _page(command: Any, ctx: Any, sections: dict[str, list[_Entry]]) -> str:
    width = min(max(shutil.get_terminal_size().columns - 1, _NARROWEST), _WIDEST)
    usage = " ".join(["Usage:", ctx.command_path, *command.collect_usage_pieces(ctx)])
    blocks = [usage, *("\n".join(_wrapped(text, width)) for text in _paragraphs(command))]
    longest = max(len(term) for entries in sections.values() for term, _ in entries)
    for heading, entries in sections.items():
        if entries:
            lines = _aligned(entries, min(longest, _TERM_WIDTH), width)
            blocks.append("\n".join([typer.style(f"{heading}:", bold=True), *lines]))
    return "\n\n".join(blocks)


def _aligned(entries: Iterable[_Entry], term_width: int, width: int) -> Iterator[str]:
    margin = _INDENT + term_width + _GAP
    for term, meaning in entries:
        left = " " * _INDENT + term
        if len(term) > term_width:
            yield left
            left = ""
        for line in _wrapped(meaning, width - margin):
            yield left.ljust(margin) + line
            left = ""


def _wrapped(text: str, width: int) -> list[str]:
    """Flags and addresses stay whole, so that they can be searched for and copied."""
    return textwrap.wrap(text, width, break_on_hyphens=False, break_long_words=False)
