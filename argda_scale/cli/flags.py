"""Gives a subcommand the flags of `run/options.py`, and their help."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from argda_scale.run.options import DISPLAY, MAIN, OUTPUT, SECTIONS, Option, Options


def _annotation(flag: Option) -> Any:
    """The flag as typer takes it."""
    is_switch = flag.kind is bool
    option = typer.Option(
        *([flag.shown] if is_switch and flag.shown else []),
        metavar=None if is_switch else flag.shown,
        help=flag.text + (f"  [default: {flag.default}]" if flag.default else ""),
        rich_help_panel=flag.section,
        show_default=False,
    )
    return Annotated[flag.kind | None, option]


class GroupedHelp(TyperCommand):
    """Plain help, with the flags that matter most first."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[Any]] = {title: [] for title in ("Arguments", *SECTIONS)}
        for parameter in self.get_params(ctx):
            usual = "Arguments" if parameter.param_type_name == "argument" else MAIN
            title = OUTPUT if parameter.name == "help" else getattr(parameter, "rich_help_panel", None) or usual
            sections[title].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records, col_max=24)


def with_flags(**groups: Options) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a subcommand groups of flags, each of which it receives as one dict of those that were given.

    Its first parameter is the terminal, set up from the display flags.
    """

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def gathered(context: typer.Context, **values: Any) -> None:
            def given(flags: Options) -> dict[str, Any]:
                return {name: value for name in flags if (value := values.pop(name)) is not None}

            context.obj.configure(**given(DISPLAY))
            gathered = {name: given(flags) for name, flags in groups.items()}
            command(context.obj, **gathered, **values)

        def parameter(name: str, annotation: Any, default: Any = None) -> inspect.Parameter:
            return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)

        _, *own = inspect.signature(command).parameters.values()
        parameters = [parameter("context", typer.Context, inspect.Parameter.empty)]
        parameters += [parameter(each.name, each.annotation, each.default) for each in own if each.name not in groups]
        shared = (flag for flags in (*groups.values(), DISPLAY) for flag in flags.items())
        parameters += [parameter(name, _annotation(flag)) for name, flag in shared]
        gathered.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        gathered.__annotations__ = {each.name: each.annotation for each in parameters}
        return gathered

    return decorate
