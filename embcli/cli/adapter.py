"""Turn a function under `@command` into a Typer command: its parameters, help and output."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from types import NoneType
from typing import Annotated, Any, Literal, get_args, get_origin

import typer

from embcli.cli.arguments import reject_words_without_a_table, source_and_items
from embcli.cli.help_pages import TYPED_ARGUMENTS, HelpfulCommand
from embcli.cli.invocation import Invocation
from embcli.cli.printing import ARRAY_FORMAT, PrintOptions
from embcli.commands.shared.calls import Command, Keyword
from embcli.commands.shared.items.id_syntax import in_ascii
from embcli.core.escapes import quoted
from embcli.core.messages import flag_of
from embcli.core.notices import note
from embcli.core.options import Argument, Option
from embcli.output.console import Console
from embcli.output.emit import emit

_LARGEST = 2**62
_NO_DEFAULT = inspect.Parameter.empty
_COMPARING_WORDS = ("neighbors", "similarity", "plot")
# The options whose values Tab completes, though they are no fixed choice.
_COMPLETED = ("tensor", "source_format", "vocab_format", "to")


def _console_flag(name: str, help: str, *aliases: str) -> Any:
    def apply(context: typer.Context, given: bool) -> None:
        if given:
            setattr(context.obj, name, True)

    return typer.Option(
        f"--{name}", *aliases, help=help, callback=apply, is_eager=True, rich_help_panel="Output"
    )


def _print_short_help(context: typer.Context, wanted: bool) -> None:
    if wanted and not context.resilient_parsing:
        typer.echo(context.command.short_help_page(context))  # type: ignore[attr-defined]
        raise typer.Exit


Quiet = Annotated[bool, _console_flag("quiet", "Print no notes, warnings or progress.", "-q")]
Debug = Annotated[bool, _console_flag("debug", "Print a traceback with an error.")]
ShortHelp = Annotated[
    bool,
    typer.Option("-h", help="Show a short help.", callback=_print_short_help, is_eager=True),
]


def add_command(app: typer.Typer, name: str, function: Any) -> None:
    declared: Command = function.command
    own = {name: keyword for name, keyword in declared.keywords.items() if keyword.option}
    # Where a command makes a file, --output is its own, and its report goes to standard output.
    printing = {each.name: each for each in Keyword.all_of(PrintOptions) if each.name not in own}
    if declared.prints == "screen":
        printing = {}
    elif declared.prints == "array":
        printing["format"].option = ARRAY_FORMAT
    keywords = own | printing
    flags = [name for name, keyword in keywords.items() if not isinstance(keyword.option, Argument)]

    def invoke(context: typer.Context, quiet: bool, debug: bool, h: bool, **typed: Any) -> int:
        console: Console = context.obj
        console.retyped = lambda changes: _invocation(name, keywords, typed).changed(changes)
        if "source" in own and own["source"].default is None:
            typed |= source_and_items(name, typed, context.meta[TYPED_ARGUMENTS])
        elif name in _COMPARING_WORDS:
            reject_words_without_a_table(typed["source"], typed["items"] or [])
        return _run(function, keywords, printing, dict(typed), console)

    parameters = [
        _parameter("context", typer.Context),
        *(_typer_parameter(each, flags, declared.refused) for each in keywords.values()),
        _parameter("quiet", Quiet, False),
        _parameter("debug", Debug, False),
        _parameter("h", ShortHelp, False),
    ]
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    invoke.__annotations__ = {}
    app.command(name, cls=HelpfulCommand, help=_help(declared, flags))(invoke)


def _invocation(name: str, keywords: dict[str, Keyword], typed: dict[str, Any]) -> Invocation:
    arguments = {key: typed[key] for key in keywords if isinstance(keywords[key].option, Argument)}
    stated = (
        key for key in keywords if key not in arguments and typed[key] != keywords[key].default
    )
    return Invocation(name, arguments, {key: typed[key] for key in stated})


def _run(
    function: Any,
    keywords: dict[str, Keyword],
    printing: Iterable[str],
    typed: dict[str, Any],
    console: Console,
) -> int:
    """Call the function with what was typed, print its result, and return the exit code."""
    declared: Command = function.command
    options = {name: each.option for name, each in keywords.items() if each.option}
    typed |= {
        name: each.from_shell(typed[name]) for name, each in options.items() if each.from_shell
    }
    given = {
        name: value for name, value in typed.items() if value is not None and value is not False
    }
    # A function gets a printing option too if it has a keyword of that name, as `check` has `full`.
    arguments = {name: value for name, value in given.items() if name in declared.keywords}
    if declared.prints == "screen":
        return int(function(**arguments))
    output = PrintOptions(**{name: typed[name] for name in printing})
    to = output.destination(declared.prints, is_code="code" in given)
    for name in given:
        if options[name].formats:
            output.require_format(flag_of(name), options[name].formats, to)
    result = function(**arguments)
    retyped = None if console.quiet else console.retyped
    emit(result, replace(to, lines_taken=console.lines_written, retyped=retyped))
    return int(result.exit_code)


def _help(declared: Command, flags: list[str]) -> str:
    text = inspect.cleandoc(declared.description).partition("\n\nIn Python")[0]
    examples = "".join(f"\n  {line}" for line in declared.examples)
    return f"{_with_flags(text, flags)}\n\n\b\nExamples:{examples}"


def _with_flags(text: str, flags: list[str]) -> str:
    """Spell `max_norm` as --max-norm."""
    if "`" not in text:
        return text
    return re.sub(r"`(\w+)`", lambda name: flag_of(name[1]) if name[1] in flags else name[0], text)


def _typer_parameter(
    keyword: Keyword, flags: list[str], refused: tuple[str, ...]
) -> inspect.Parameter:
    name, option = keyword.name, keyword.option
    assert option is not None
    kind, parser = _kind_and_parser(keyword, option)
    help = _with_flags(option.help, flags)
    if isinstance(option, Argument):
        info = typer.Argument(metavar=option.metavar, help=help)
    else:
        usual_metavar = {bool: None, int: "N", float: "X"}.get(kind, "NAME")
        info = typer.Option(
            flag_of(name),
            *(["-o"] if name == "output" else []),
            metavar=option.metavar or usual_metavar,
            help=help,
            parser=parser,
            hidden=option.hidden or name in refused,
            autocompletion=_completer(name) if name in _COMPLETED and _is_completing() else None,
            rich_help_panel=keyword.section,
        )
    default = keyword.default
    if kind is bool:
        default = False
    elif option.required:
        default = _NO_DEFAULT
    elif option.many and default is not _NO_DEFAULT:
        default = None
    info.default = ... if default is _NO_DEFAULT else default
    if not isinstance(option, Argument):
        info.param_decls = (flag_of(name), *info.param_decls)
    return _parameter(name, list[str] if option.many else kind, info)


def _kind_and_parser(keyword: Keyword, option: Option) -> tuple[Any, Callable[[str], Any] | None]:
    """The type that Typer is told. Whatever is no switch, number or choice is passed on as text."""
    kinds = [kind for kind in keyword.kinds if kind is not NoneType]
    choices = [kind for kind in kinds if get_origin(kind) is Literal]
    others = [kind for kind in kinds if kind not in choices]
    if option.switch or bool in kinds:
        return bool, None
    if keyword.name in ("seed", "seed_a", "seed_b"):
        return int, _parse_seed
    if others == [int]:
        words = [word for choice in choices for word in get_args(choice)]
        return int, lambda text: _parse_whole(str(text), option.least, option.most, words)
    if others == [float]:
        return float, lambda text: _parse_real(str(text), option.least, option.most)
    return (choices[0] if choices and not others else str), None


def _parse_whole(text: str, least: float, most: float, words: Iterable[str] = ()) -> int | str:
    """Stricter than `int`, which takes `1_0` and digits of any script. Full-width ones are fine."""
    text = in_ascii(text)
    if text.lower() in words:
        return text.lower()
    if not re.fullmatch(r"-?[0-9]{1,100}", text):
        raise typer.BadParameter(f"{quoted(text)} is not a whole number")
    _check_range(int(text), max(least, -_LARGEST), _LARGEST if most == math.inf else most)
    return int(text)


def _parse_real(text: str, least: float, most: float) -> float:
    if not re.fullmatch(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", text):
        raise typer.BadParameter(f"{quoted(text)} is not a number")
    if not math.isfinite(float(text)):
        raise typer.BadParameter(f"{text} is too large")
    _check_range(float(text), least, most)
    return float(text)


def _parse_seed(text: str) -> int | str:
    if text != "random":
        return _parse_whole(text, 0, 2**64 - 1)
    seed = int.from_bytes(os.urandom(4), "little")
    note(f"using --seed {seed}")
    return seed


def _check_range(number: float, least: float, most: float) -> None:
    if not least <= number <= most:
        bound = f"at least {least:,}" if number < least else f"at most {most:,}"
        raise typer.BadParameter(f"it must be {bound}, and is {number}")


def _is_completing() -> bool:
    """Typer inspects each completer as the command is built, which a lookup need not wait for."""
    return "_EMBCLI_COMPLETE" in os.environ


def _completer(name: str) -> Callable[[typer.Context, str], list[str]]:
    def complete(context: typer.Context, incomplete: str) -> list[str]:
        from embcli.commands.shared.completions import values_of

        typed: list[Any] = [context.params.get("source"), *context.args]
        source = next((each for each in typed if isinstance(each, str)), None)
        return [value for value in values_of(name, source) if value.startswith(incomplete)]

    return complete


def _parameter(name: str, annotation: Any, default: Any = _NO_DEFAULT) -> inspect.Parameter:
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default
    )
