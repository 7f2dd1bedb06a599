"""How options are declared: strict number parsing, and groups that commands share.

A group is a dataclass whose fields are typer parameters. A command takes it as one argument,
and `add_command` spreads its fields into the signature that typer sees.
"""

import copy
import inspect
import math
import re
from collections.abc import Callable
from dataclasses import MISSING, fields, is_dataclass
from typing import Annotated, Any, NamedTuple, get_args, get_origin

import typer

from embcli.cli.help_pages import HelpfulCommand
from embcli.core.escapes import quoted


def flag(name: str, help: str, *aliases: str) -> Any:
    return typer.Option(name, *aliases, help=help)


def value(name: str, metavar: str | None, help: str, *aliases: str, offer: Any = None) -> Any:
    """Text, a path, or a choice among the values of a Literal (with no metavar).

    `offer` gives the values that Tab completes.
    """
    return typer.Option(name, *aliases, metavar=metavar, help=help, autocompletion=offer)


def whole_number(name: str, help: str, least: int = 1, most: int = 2**62, *aliases: str) -> Any:
    return typer.Option(
        name, *aliases, metavar="N", help=help, parser=lambda text: parse_whole(text, least, most)
    )


def real_number(name: str, help: str, least: float = -math.inf, most: float = math.inf) -> Any:
    def parse(text: str) -> float:
        if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", str(text)):
            raise typer.BadParameter(f"{quoted(text)} is not a number")
        if not math.isfinite(float(text)):
            raise typer.BadParameter(f"{text} is too large")
        _check_range(float(text), least, most)
        return float(text)

    return typer.Option(name, metavar="X", help=help, parser=parse)


def parse_whole(text: str | int, least: int, most: int) -> int:
    """Stricter than `int`, which takes `1_0` and digits of any script."""
    if not re.fullmatch(r"-?[0-9]{1,100}", str(text)):
        raise typer.BadParameter(f"{quoted(str(text))} is not a whole number")
    _check_range(int(text), least, most)
    return int(text)


def _check_range(number: float, least: float, most: float) -> None:
    if not least <= number <= most:
        bound = f"at least {least:,}" if number < least else f"at most {most:,}"
        raise typer.BadParameter(f"it must be {bound}, and is {number}")


def keywords(*groups: Any) -> dict[str, Any]:
    """The options of these groups, as the keywords of a library function."""
    return {name: given for group in groups for name, given in vars(group).items()}


def _console_flag(name: str, help: str, *aliases: str) -> Any:
    def apply(context: typer.Context, given: bool) -> None:
        if given:
            setattr(context.obj, name, True)

    return typer.Option(
        f"--{name}", *aliases, help=help, callback=apply, is_eager=True, rich_help_panel="Output"
    )


Quiet = Annotated[bool, _console_flag("quiet", "Print no notes, warnings or progress.", "-q")]
Debug = Annotated[bool, _console_flag("debug", "Print a traceback with an error.")]


class Suffix(NamedTuple):
    """`Annotated[Group, Suffix("a")]` declares the group's options again, as `--dim-a` and so on.

    Those are left out of the help, so the command's own text should mention them.
    """

    letter: str


def _print_short_help(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        typer.echo(context.command.short_help_page(context))  # type: ignore[attr-defined]
        raise typer.Exit


ShortHelp = Annotated[
    bool,
    typer.Option("-h", help="Show a short help.", callback=_print_short_help, is_eager=True),
]


def add_command(app: typer.Typer, name: str, command: Callable[..., int | None]) -> None:
    declared = [
        _parameter("quiet", Quiet, False),
        _parameter("debug", Debug, False),
        _parameter("short_help", ShortHelp, False),
    ]
    groups: dict[str, tuple[Any, str]] = {}
    for parameter in reversed([*inspect.signature(command).parameters.values()]):
        group, suffix = _as_group(parameter.annotation)
        if group is None:
            declared.insert(0, parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY))
        else:
            groups[parameter.name] = (group, f"_{suffix}" if suffix else "")
            declared[:0] = _spread(group, suffix)

    def invoke(quiet: bool, debug: bool, short_help: bool, **given: Any) -> int | None:
        for argument, (group, ending) in groups.items():
            given[argument] = group(
                **{field.name: given.pop(f"_{field.name}{ending}") for field in fields(group)}
            )
        return command(**given)

    invoke.__signature__ = inspect.Signature(declared)  # type: ignore[attr-defined]
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in declared}
    app.command(name, cls=HelpfulCommand, help=inspect.getdoc(command))(invoke)


def _as_group(annotation: Any) -> tuple[Any, str]:
    if get_origin(annotation) is Annotated and isinstance(get_args(annotation)[1], Suffix):
        return get_args(annotation)[0], get_args(annotation)[1].letter
    return (annotation if is_dataclass(annotation) else None), ""


def _spread(group: Any, suffix: str) -> list[inspect.Parameter]:
    parameters = []
    for field in fields(group):
        kind, shared = get_args(field.type)
        info = copy.copy(shared)
        if isinstance(info, typer.models.OptionInfo):
            info.rich_help_panel = group.SECTION
        if suffix:
            # In an Annotated, typer keeps an option's first name in `default`.
            info.default, info.param_decls, info.hidden = f"{info.default}-{suffix}", (), True
        name = f"_{field.name}_{suffix}" if suffix else f"_{field.name}"
        default = inspect.Parameter.empty if field.default is MISSING else field.default
        parameters.append(_parameter(name, Annotated[kind, info], default))
    return parameters


def _parameter(name: str, annotation: Any, default: Any) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )
