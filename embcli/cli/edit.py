"""embcli edit"""

from dataclasses import dataclass
from typing import Annotated

import typer

from embcli.cli.flags.corpus_flags import CorpusFlags
from embcli.cli.flags.declare import flag, keywords, value, whole_number
from embcli.cli.flags.output_flags import ReportFlags
from embcli.commands.edit.command import edit
from embcli.commands.edit.inputs import Typed
from embcli.output.emit import emit

Texts = list[str] | None


@dataclass(frozen=True)
class EditFlags:
    SECTION = "Options"

    output: Annotated[str | None, value("--output", "FOLDER", "The folder to make.", "-o")] = None
    add: Annotated[Texts, value("--add", "TOKEN", "Add a token. Repeat it for more.")] = None
    add_special: Annotated[Texts, value("--add-special", "TOKEN", "Add a special token.")] = None
    add_file: Annotated[Texts, value("--add-file", "FILE", "Add the token on each line.")] = None
    like: Annotated[
        Texts, value("--like", "TOKEN=TEXT", "Initialise TOKEN's row from the rows of TEXT.")
    ] = None
    rename: Annotated[Texts, value("--rename", "OLD=NEW", "Rename a reserved or added token.")] = (
        None
    )
    reinit: Annotated[Texts, value("--reinit", "ITEM", "Initialise a token's row again.")] = None
    reinit_finding: Annotated[
        Texts, value("--reinit-finding", "CODE", "The same for every row of a finding from check.")
    ] = None
    multiple_of: Annotated[
        int | None, whole_number("--multiple-of", "Round the number of rows up to a multiple of N.")
    ] = None
    fix: Annotated[bool, flag("--fix", "Mend what check finds, where that is safe.")] = False
    trim_to: Annotated[
        Texts, value("--trim-to", "CORPUS", "Keep only the rows that this text needs.")
    ] = None
    min_count: Annotated[
        int | None,
        whole_number("--min-count", "With --trim-to, drop rows used fewer than N times."),
    ] = None
    keep: Annotated[
        Texts, value("--keep", "ITEM", "With --trim-to, also keep this token, ID or text.")
    ] = None
    dry_run: Annotated[bool, flag("--dry-run", "Print the plan, and write nothing.")] = False
    force: Annotated[bool, flag("--force", "Replace the model in the output folder.")] = False


@dataclass(frozen=True)
class CacheFlags:
    SECTION = "Source"

    no_cache: Annotated[bool, flag("--no-cache", "Neither read nor write embcli's cache.")] = False


def command(
    source: Annotated[
        str, typer.Argument(metavar="MODEL", help="A model folder, hf:ORG/NAME or a saved table.")
    ],
    *,
    changes: EditFlags,
    corpus_flags: CorpusFlags,
    cache_flags: CacheFlags,
    report: ReportFlags,
) -> None:
    """Add, rename, mend or trim a model's tokens, in a new folder.

    The weights, the tokenizer and the settings are kept in step, and the model is never loaded.
    Options combine in one call.

    \b
    Examples:
      embcli edit hf:distilbert/distilgpt2 -o chat --add-special '<|user|>'
      embcli edit hf:distilbert/distilgpt2 -o small --trim-to corpus.txt
    """
    to, options = report.for_report(), keywords(changes, corpus_flags, cache_flags)
    for name in ("reinit", "keep"):
        options[name] = options[name] and [Typed(item) for item in options[name]]
    emit(edit(source, **options), to)
