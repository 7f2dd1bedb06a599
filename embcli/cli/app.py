"""The list of commands, and the one place where an exception becomes an exit code."""

import re
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

from embcli import __version__
from embcli.cli.adapter import Debug, Quiet, ShortHelp, add_command
from embcli.cli.arguments import is_typed_by_hand
from embcli.cli.help_pages import CONTEXT_SETTINGS, grouped_by_job
from embcli.commands.shared.calls import tracking_inputs
from embcli.core.errors import EmbcliError
from embcli.core.messages import retry
from embcli.core.notices import listening
from embcli.output.console import Console

# The commands, by the job that they do. Each is the function of that name in commands/NAME.
JOBS = {
    "See what an embedding layer does": (
        "lookup",
        "show-table",
        "padding",
        "compare-onehot",
    ),
    "Describe, make or convert a table": (
        "info",
        "build",
        "convert",
    ),
    "Find what is near what": (
        "neighbors",
        "similarity",
        "evaluate",
        "plot",
        "browse",
    ),
    "Find and mend what is wrong": (
        "check",
        "diff",
        "history",
        "usage",
        "edit",
    ),
    "Watch a table inside a model": (
        "trace",
        "context",
        "patches",
        "train",
    ),
    "Housekeeping": ("cache",),
}
COMMANDS = tuple(name for names in JOBS.values() for name in names)

TROUBLE = 2
INTERRUPTED = 130


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"embcli {__version__}")
        raise typer.Exit


def _root(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
    quiet: Quiet = False,
    debug: Debug = False,
    short_help: ShortHelp = False,
) -> None:
    """Inspect embedding tables: look up rows, see what padding does, and find what is wrong.

    \b
    Start with:
      embcli lookup --text "the cat sat the"
      embcli lookup 'nn.Embedding(4, 5, padding_idx=0)' 0 1 2
      embcli neighbors sample:vectors king

    \b
    A SOURCE is recognised by its content:
      a table file   word2vec, GloVe, fastText, npy, safetensors, torch, GGUF, ...
      a folder       a saved model, a checkpoint or an adapter
      hf:ORG/NAME    a Hugging Face model, without the download
      a URL          a file or folder at https:// or s3://
      vocab.txt      a vocabulary, for a new random table (--dim, --seed)
      random:4x5     a new random table; so is 'nn.Embedding(4, 5)'
      sample:NAME    a small file that comes with embcli, such as sample:tiny
    """
    if context.invoked_subcommand is None:
        typer.echo(context.command.short_help_page(context))  # type: ignore[attr-defined]


def make_app(names: Sequence[str] = COMMANDS) -> typer.Typer:
    # Plain help: rich's takes twice as long, and deletes words in brackets such as [pad].
    app = typer.Typer(
        cls=grouped_by_job(JOBS),
        rich_markup_mode=None,
        context_settings=CONTEXT_SETTINGS,
        add_completion=len(names) > 1,  # Its options come before a command's name.
    )
    app.callback(invoke_without_command=True)(_root)
    for name in names:
        function = name.replace("-", "_")
        module = import_module(f"embcli.commands.{function}.command")
        add_command(app, name, getattr(module, function))
    return app


def run(arguments: Sequence[str]) -> int:
    """Run one command line, and return its exit code."""
    console = Console()
    try:
        with listening(console), tracking_inputs():
            # A script may pass any text as an item, and means it.
            if not all(map(str.isascii, arguments)) and is_typed_by_hand():
                _reject_other_punctuation(list(arguments), console)
            # Only the command that runs is imported and declared.
            named = [name for name in arguments[:1] if name in COMMANDS]
            group = typer.main.get_command(make_app(named or COMMANDS))
            return group.main(arguments, "embcli", standalone_mode=False, obj=console) or 0
    except KeyboardInterrupt:
        return INTERRUPTED
    except SystemExit as exit_:
        # typer exits this way after shell completion, and when help is printed to a closed pipe.
        return TROUBLE if exit_.code and not isinstance(exit_.__context__, BrokenPipeError) else 0
    except BaseException as error:  # noqa: BLE001 - a panic in a Rust library is no Exception
        console.close()
        if console.debug:
            console.traceback(error)
        if isinstance(error, typer.TyperException):
            _report_usage(error, list(arguments), console)
        else:
            console.error(*_explain(error))
        return TROUBLE
    finally:
        console.close()


def _reject_other_punctuation(arguments: list[str], console: Console) -> None:
    from embcli.cli.keyboards import with_plain_punctuation
    from embcli.cli.suggestions import command_line

    if meant := with_plain_punctuation(arguments):
        console.retyped = lambda changes: command_line(meant)
        raise EmbcliError(
            "a space, a dash or a quote here is not the plain one that a shell knows",
            f"Type those in half-width. If they belong to items, put -- before those.{retry()}",
        )


def _explain(error: BaseException) -> tuple[str, str | None]:
    if isinstance(error, typer.Abort) and error.__cause__:
        error = error.__cause__
    if isinstance(error, EmbcliError):
        return error.cause, error.fix
    if isinstance(error, MemoryError) or re.search(
        "allocate memory|out of memory|start new thread", str(error)
    ):
        return "there is not enough memory for this", "Use fewer items or a smaller table."
    if isinstance(error, OSError):
        where = f"{error.filename}: " if error.filename else ""
        return f"{where}{error.strerror or error}", "Check the disk's free space and permissions."
    return (
        f"internal error: {type(error).__name__}: {str(error)[:300]}",
        "This is a fault in embcli. --debug shows where.",
    )


def _report_usage(error: typer.TyperException, arguments: list[str], console: Console) -> None:
    from embcli.cli.suggestions import advice_for

    cause, fix, corrected = advice_for(error, arguments, COMMANDS)
    console.retyped = lambda changes: corrected
    console.error(cause, fix + retry())
