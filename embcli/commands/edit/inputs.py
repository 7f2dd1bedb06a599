"""The tokens that `edit` is given: in a file, as OLD=NEW, or as IDs."""

from collections.abc import Callable, Iterable, Mapping
from numbers import Integral
from typing import Any

from embcli.commands.shared.items.id_syntax import is_id
from embcli.core import limits
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted, unescape_tsv, unguard_csv
from embcli.core.messages import option
from embcli.core.notices import warn
from embcli.core.options import OpenOptions
from embcli.formats.columns.names import find_column, role_of
from embcli.formats.sheets.grid_detection import find_grid, one_column_grid
from embcli.formats.sheets.sheet import open_sheet
from embcli.formats.sheets.sheet_cells import SPACE
from embcli.formats.sheets.totals import ends_in_a_sum, names_a_total
from embcli.formats.text.checks import refuse_binary, refuse_lookalike
from embcli.formats.text.decoding import as_utf8
from embcli.formats.text.lines import line_batches, sample_of
from embcli.sources.schemes import open_file
from embcli.storage.blob import Blob

_USAGE_HEADER = "token\tcount\tpieces\tsaved"


class CliArgument(str):
    """An item from the command line, where `42` is an ID. In Python, a str is always a token."""


def typed_items(arguments: list[str] | None) -> list[CliArgument] | None:
    return [CliArgument(argument) for argument in arguments] if arguments else None


def as_list(given: Any) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]


def as_items(given: Any) -> list[int | str]:
    items: list[int | str] = []
    for item in as_list(given.tolist() if hasattr(given, "tolist") else given):
        if isinstance(item, bool) or not isinstance(item, Integral | str):
            raise EmbcliError(f"{item!r} is neither an ID nor a token", "Pass integers or strings.")
        is_number = not isinstance(item, str) or (isinstance(item, CliArgument) and is_id(item))
        items.append(int(item) if is_number else str(item))
    return items


def as_pairs(given: Any, keyword: str, is_token: Callable[[str], bool]) -> dict[str, str]:
    """A token may hold `=` itself, so each text is cut where its left side is a known token."""
    if isinstance(given, Mapping):
        return dict(given)
    pairs: dict[str, str] = {}
    for text in as_list(given):
        cuts = [place for place, character in enumerate(text) if character == "=" and place]
        if not cuts:
            form = {"rename": "OLD=NEW", "role": "eos=TOKEN"}.get(keyword, "TOKEN=some text")
            raise EmbcliError(f"{option(keyword)}: {quoted(text)} has no =", f"Write '{form}'.")
        cut = next((place for place in cuts if is_token(text[:place])), cuts[0])
        if pairs.setdefault(text[:cut], text[cut + 1 :]) != text[cut + 1 :]:
            raise EmbcliError(f"{option(keyword)} names {quoted(text[:cut])} twice", "Keep one.")
    return pairs


def tokens_in_file(name: str, options: OpenOptions) -> list[str]:
    """One token a line, exactly as written. Or TSV's first column, or the one headed `token`."""
    try:
        text = as_utf8(open_file(name, OpenOptions(no_cache=options.no_cache)), options)
    except EmbcliError as error:
        raise error.renaming(encoding="data_encoding") from error
    refuse_binary(text.head(1 << 14), text.name)
    if (listed := _column_of_tokens(text)) is not None:
        return listed
    lines = [from_bytes(line) for batch in line_batches(text, "reading") for line in batch]
    limits.TOKEN_ID.check(len(lines), text.name)
    tokens = []
    for number, line in enumerate((line.removesuffix("\r") for line in lines), 1):
        where, token = f"{text.name}, line {number}", line.partition("\t")[0]
        if has_raw_bytes(line):
            hint = f"Name the file's encoding with {option('data_encoding')}."
            raise EmbcliError(f"{where}: not valid UTF-8", hint)
        if number == 1 and _is_a_report(line):
            raise EmbcliError(
                f"{where}: {quoted(line)} starts a report or a table, not a list of tokens",
                "Write one token on each line, as `embcli usage --format tsv` does.",
            )
        if token and not (number == 1 and line == _USAGE_HEADER):
            tokens.append(unescape_tsv(token) if "\t" in line else token)
    if not tokens and lines[:1] != [_USAGE_HEADER]:
        raise EmbcliError(f"{text.name} lists no tokens", "Write one token on each line.")
    if padded := [token for token in tokens if token.endswith(" ")]:
        warn(f"spaces at the end of a line are part of its token: {quoted(padded[0])}", text.name)
    return tokens


def _column_of_tokens(text: Blob) -> list[str] | None:
    """The tokens of a sheet with a header. None for a plain list, and for TSV with no header."""
    sample = sample_of(text)
    if sample.filled[:1] not in ([_USAGE_HEADER], [_USAGE_HEADER.replace("\t", ",")]):
        refuse_lookalike(sample)
    grid = find_grid(sample) or one_column_grid(sample)
    if grid is None or sample.lines[0] == _USAGE_HEADER or _is_a_report(sample.lines[0]):
        return None
    named = [name for name in grid.header if role_of(name) == "token"]
    delimiter = grid.dialect.delimiter
    if named and delimiter != SPACE:
        sheet = open_sheet(text, named)
        column = find_column(sheet.names, "token", named[0].strip()) or 0
        rows = [row.cells for row in sheet.rows()]
        cells = [cell for row in rows if (cell := row[column].rstrip(" "))]
        if rows and not cells:
            raise EmbcliError(f"{text.name} lists no tokens", f"Fill in {quoted(named[0])}.")
        if (
            len(rows) > 2
            and names_a_total(rows[-1][column])
            and ends_in_a_sum(zip(*rows, strict=True))
        ):
            raise EmbcliError(
                f"{text.name} ends in {quoted(cells[-1])}, with the sum of the numbers above",
                "Remove that line.",
            )
        is_own = "\t".join(sheet.names) == _USAGE_HEADER
        return list(map(unguard_csv, cells)) if is_own else cells
    has_counts = {"text", "integer"} <= set(grid.kinds) or {"text", "number"} <= set(grid.kinds)
    if named or (has_counts and delimiter != SPACE and (grid.header or delimiter != "\t")):
        raise EmbcliError(
            f"{text.name} has columns, and it is not clear which holds the tokens",
            "Write one token on each line, or save it as CSV with a header such as `token,count`.",
        )
    return None


def _is_a_report(line: str) -> bool:
    starts = ('{"', '["', "| ")
    return "  " in line.strip() or line.startswith(starts) or line in ("{", "[")
