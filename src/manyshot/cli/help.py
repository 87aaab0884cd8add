"""Typer, with help in named sections: the everyday options first, and the rest for `--help-all`.

Typer's plain formatter lays the page out, from our rows, since its own rows name Python types.
Parameters and contexts are typed `Any`, since Typer keeps their classes private.
"""

from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import typer
from typer.core import TyperCommand, TyperGroup

from manyshot.core.declarations import Heading
from manyshot.core.errors import InputError

_HELP_ALL = "--help-all"
_MOST_TO_SHOW_AT_ONCE = 10
_WIDEST, _TERM_WIDTH = 100, 24
_UNBREAKABLE_HYPHEN = "\u2011"

_F = TypeVar("_F", bound=Callable[..., Any])
_Row = tuple[str, str]
"""What to type, and what it means."""


class App(typer.Typer):
    """A Typer whose commands all have this help."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(
            cls=_Group,
            no_args_is_help=True,
            add_completion=False,
            rich_markup_mode=None,
            pretty_exceptions_enable=False,
            context_settings={
                "help_option_names": ["-h", "--help", _HELP_ALL],
                "max_content_width": _WIDEST,
            },
            **settings,
        )

    def command(self, name: str | None = None, **settings: Any) -> Callable[[_F], _F]:
        return super().command(name, cls=_Command, **settings)


class _Group(TyperGroup):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[_Row]] = {}
        for name, command in self.commands.items():
            panel = getattr(command, "rich_help_panel", None)
            heading = panel if isinstance(panel, str) else "Commands"
            sections.setdefault(heading, []).append((name, (command.help or "").split("\n\n")[0]))
        _write(formatter, sections | {"Options": [_row(one) for one in self.params]})
        formatter.write_paragraph()
        formatter.write_text(f"For a command's options: {ctx.command_path} COMMAND --help")


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_HELP_ALL] = _HELP_ALL in args
        *_, in_order = self.make_parser(ctx).parse_args(list(args))
        _require_one_model(in_order)
        return super().parse_args(ctx, args)

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        arguments = filter(_is_argument, self.params)
        return ["[OPTIONS]", *(_name(a) if a.required else f"[{_name(a)}]" for a in arguments)]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[_Row]] = {heading: [] for heading in ("Arguments", *Heading)}
        for parameter in self.params:
            sections[_heading(parameter)].append(_row(parameter))
        if ctx.meta[_HELP_ALL] or len(self.params) <= _MOST_TO_SHOW_AT_ONCE:
            _write(formatter, sections)
            return
        shown = {heading: sections.pop(heading) for heading in ("Arguments", Heading.EVERYDAY)}
        topics = "; ".join(heading.lower() for heading, rows in sections.items() if rows)
        count = sum(map(len, sections.values()))
        _write(formatter, shown | {"More": [(_HELP_ALL, f"Show {count} more options: {topics}.")]})


def _require_one_model(given: Iterable[Any]) -> None:
    """The parser would silently keep the last. Commands that take a list may have several."""
    if (count := sum("--model" in one.opts and not one.multiple for one in given)) > 1:
        raise InputError(
            f"--model was given {count} times, and this command takes one model; "
            "manyshot tune compares several."
        )


def _write(formatter: Any, sections: dict[str, list[_Row]]) -> None:
    """Flags stay whole where a line breaks, so that they can be searched for and copied."""
    for heading, rows in sections.items():
        if rows:
            with formatter.section(heading):
                whole = [(term, text.replace("-", _UNBREAKABLE_HYPHEN)) for term, text in rows]
                formatter.write_dl(whole, col_max=_TERM_WIDTH)
    formatter.buffer[:] = [text.replace(_UNBREAKABLE_HYPHEN, "-") for text in formatter.buffer]


def _heading(parameter: Any) -> str:
    if _is_argument(parameter):
        return "Arguments"
    return parameter.rich_help_panel or Heading.EVERYDAY


def _row(parameter: Any) -> _Row:
    if _is_argument(parameter):
        return _name(parameter), parameter.help
    term = ", ".join([*sorted(parameter.opts, key=len), *parameter.secondary_opts])
    if parameter.is_flag:
        return term, parameter.help + (" On by default." if parameter.default else "")
    note = "" if parameter.default in (None, "") else f" Default: {parameter.default}."
    note = " Required." if parameter.required else note
    return f"{term} {parameter.metavar or _name(parameter)}", parameter.help + note


def _is_argument(parameter: Any) -> bool:
    return bool(parameter.param_type_name == "argument")


def _name(parameter: Any) -> str:
    return str(parameter.name).upper() + ("" if parameter.nargs == 1 else "...")
