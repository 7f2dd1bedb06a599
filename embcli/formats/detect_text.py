"""Tell the text formats apart, from the first lines."""

import re

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.options import OpenOptions
from embcli.formats.sheet_cells import SPACE, commonest, fields, is_number, trailing_numbers
from embcli.formats.text import as_utf8
from embcli.formats.text_checks import refuse_binary, refuse_prose
from embcli.formats.text_lines import Sample, sample_of
from embcli.storage.blob import Blob

_STRING = rb'"(?:[^"\\\n]|\\.)*"'
# More than the first bracket, because BERT's list starts with `[PAD]`.
_JSON_START = (
    rb"\s*(?:(?:\[\s*)?\{\s*%s\s*:|(?:\[\s*){1,2}(?:%s|null|-?[0-9][-+.0-9eE]*)\s*[,\]]\s*(?:\S|$)"
    rb"|(?:\{ *\}|\[ *\])\s*$)" % (_STRING, _STRING)
)
_TOKENIZER_KEY = rb'"(?:added_tokens"\s*:\s*\[|model"\s*:\s*\{|pre_tokenizer"\s*:\s*[{n])'
FAIRSEQ_FLAG = " #fairseq:overwrite"


def detect_text(file: Blob, options: OpenOptions, as_vocabulary: bool) -> str:
    text = as_utf8(file, options)
    head = text.head(16 << 10)
    if _is_json(head, text):
        return "tokenizer-json" if re.search(_TOKENIZER_KEY, head) else "vocab-json"
    sample = sample_of(text)
    lines = sample.filled
    if not lines and sample.is_whole and not as_vocabulary:
        raise EmbcliError(
            f"{file.name} is empty but for blank lines",
            "Give a vocabulary or a table with rows in it.",
        )
    # A list of labels shows no sign of being the projector's, whose escapes must be undone.
    if re.search(r"(^|[/\\._-])metadata\.tsv$", file.name):
        return "projector-metadata"
    if any(line.endswith(FAIRSEQ_FLAG) for line in lines):
        return "fairseq"
    if found := _word_vectors(sample) or _columns(sample, as_vocabulary):
        return found
    refuse_binary(head, file.name)
    _refuse_merges(sample)
    if not as_vocabulary:
        refuse_prose(sample)
    return "token-list"


def _is_json(head: bytes, text: Blob) -> bool:
    if not re.match(_JSON_START, head):
        return False
    # `[1]` or `["x"]` on a line of its own, with more lines after it, is a token.
    return not re.match(rb"\[[^\n,]*\]\r?\n\s*\S", head)


def _word_vectors(sample: Sample) -> str | None:
    lines = sample.filled[:50]
    if not lines:
        return None
    header = re.fullmatch(r"[ \t]*([0-9]+)[ \t]+([0-9]+)[ \t]*", lines[0])
    rows = lines[1:] if header else lines
    numbers = commonest(trailing_numbers(line, 2) for line in rows)
    if header and _heads_word_vectors(header, rows, numbers, sample):
        return "word2vec-text"
    if numbers < 2 or 2 * sum(_ends_at_a_space(line) for line in rows) <= len(rows) - 1:
        return None
    return None if _needs_a_grid(rows) else "glove-text"


def _heads_word_vectors(
    header: re.Match[str], rows: list[str], numbers: int, sample: Sample
) -> bool:
    if numbers > 1:
        return True
    is_tabbed = "\t" in header[0]
    has_words = any(not is_number(fields(line)[0]) for line in rows)
    if header[2] == "1" and numbers == 1:
        counts_the_rows = header[1] == str(len(rows)) and not is_tabbed
        return counts_the_rows or (has_words and header[1] != "0" and not is_tabbed)
    was_cut_early = not rows or (len(rows) == 1 and not sample.head.endswith(b"\n"))
    return was_cut_early and not is_tabbed and (has_words or not rows)


def _ends_at_a_space(line: str) -> bool:
    """Whether a space, and not a tab, comes before the last field."""
    line = line.rstrip(" \t")
    return (
        line[: max(line.rfind(" "), line.rfind("\t")) + 1].rstrip(" ")[-1:] != "\t" and " " in line
    )


def _needs_a_grid(rows: list[str]) -> bool:
    """Spaced numbers that are not GloVe's: with no token, under names, or in one cell of a CSV."""
    starts = [fields(line[:400])[:8] or [""] for line in rows]
    if all(is_number(cells[0]) or cells[0].startswith("#") for cells in starts):
        from embcli.formats.sheet_cells import is_integer

        tokens = [cells[0] for cells in starts]
        has_fractions = any(not is_integer(cell) for cells in starts for cell in cells[1:])
        are_labels = all(map(is_integer, tokens)) and len(set(tokens)) == len(tokens)
        is_commented = tokens[0].startswith("#") and not all(map(is_number, starts[0][1:] or "#"))
        return is_commented or not ((are_labels and has_fractions) or "#" in "".join(tokens))
    if sum(
        bool(re.search(r"[^0-9][,;]\"?\[?-?[0-9]*\.[0-9]+,?$", cells[0])) for cells in starts
    ) * 2 > len(rows):
        return True
    return len(starts[0]) > 1 and not any(map(is_number, starts[0])) and _is_named(starts[0])


def _is_named(cells: list[str]) -> bool:
    from embcli.formats.column_names import role_of

    return all(role_of(cell) != "unknown" for cell in cells)


def _columns(sample: Sample, as_vocabulary: bool) -> str | None:
    lines = sample.filled
    is_sheet = sample.name.lower().removesuffix(".gz").endswith((".csv", ".tsv"))
    if not is_sheet and 2 * sum(map(bool, map(re.compile('[ \t,;|"]').search, lines))) < len(lines):
        return None
    from embcli.formats.sheet_grid import find_grid
    from embcli.formats.sheet_layout import layout_of

    grid = find_grid(sample)
    if grid is None:
        return None
    layout, delimiter = layout_of(grid), grid.dialect.delimiter
    if layout.holds == "vocabulary" or (
        as_vocabulary and grid.width == 2 and not grid.header and layout.holds == "vectors"
    ):
        return "token-columns"
    if layout.holds == "vectors":
        if layout.token is None and not grid.header:
            return "projector" if delimiter == "\t" else "numbers"
        return "tsv" if delimiter in ("\t", SPACE) else "csv"
    if as_vocabulary and delimiter == "\t":
        return "projector-metadata"
    if delimiter == SPACE or (as_vocabulary and not grid.header):
        return None
    refuse_binary(sample.head, sample.name)
    if not grid.header and delimiter != "\t" and any(f"{delimiter} " in line for line in lines):
        refuse_prose(sample)
    first = delimiter.join(grid.header or grid.body[0].cells)
    raise EmbcliError(
        f"{sample.name} has columns, but none is plainly the tokens: it begins {quoted(first)}",
        "Name that column `token` in a header, or pass --source-format: "
        "token-columns (a vocabulary), csv or tsv (vectors), token-list (whole lines).",
    )


def _refuse_merges(sample: Sample) -> None:
    if sample.head.startswith(b"#version: 0."):
        raise EmbcliError(
            f"{sample.name} holds the merge rules of a BPE tokenizer, not its vocabulary",
            "Give the vocab.json or tokenizer.json beside it.",
        )
