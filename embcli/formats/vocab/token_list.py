"""One token a line: tidied if a person typed the list, or exact if a tokenizer wrote it."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import from_bytes, has_raw_bytes, quoted, to_bytes
from embcli.core.messages import option
from embcli.core.notices import note, warn
from embcli.core.options import OpenOptions
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.core.wording import counted, listed
from embcli.formats.columns.names import role_of
from embcli.formats.sheets.sheet_cells import unquote
from embcli.formats.text.checks import raw_byte_places, refuse_prose
from embcli.formats.text.decoding import as_utf8, warn_of_raw_bytes
from embcli.formats.text.lines import check_token_lengths, exact_lines, sample_of
from embcli.storage.blob import Blob, MemoryBlob
from embcli.storage.outputs import Outputs, refuse_stale

_AROUND_A_TOKEN = " \t\r"


def read_forgiving(file: Blob, options: OpenOptions) -> Contents:
    """Tidy a list that is on its own. Read a stored table's list exactly, so that no ID moves."""
    text = as_utf8(file, options)

    def choose(content: str, rows: int | None) -> list[str]:
        if rows is None:
            return _forgiving(content, file.name, options)
        count = len(exact_lines(content))
        if count == rows + 1 and _is_a_header(first := content.partition("\n")[0].strip()):
            note(f"line 1, {quoted(first)}, is read as a header", file.name)
            return _exact(content, file.name, options)[1:]
        if count != rows and sum(map(bool, _trimmed_lines(content))) == rows:
            note(
                f"{counted(count, 'line')} for {counted(rows, 'row')}, so it is read "
                "as a typed list, with no blank lines and no spaces around tokens",
                file.name,
            )
            return _forgiving(content, file.name, options)
        if count != rows:
            refuse_prose(sample_of(text))
        return _exact(content, file.name, options)

    if file.name.lower().endswith(".csv"):
        return _contents("token-list", text, lambda *given: _from_csv(choose(*given), file.name))
    return _contents("token-list", text, choose)


def _is_a_header(line: str) -> bool:
    """pandas calls a column with no name `0`."""
    return line == "0" or role_of(line) == "token"


def _from_csv(cells: list[str], name: str) -> list[str]:
    if len(cells) > 1 and cells[0] == "0" and not cells[1][:1].isdigit():
        warn("line 1, '0', is read as a token; if pandas wrote it as a header, remove it", name)
    # A CSV of one column may show its first quote only thousands of lines down.
    if not all(re.fullmatch(r'"(?:[^"]|"")+"', cell) for cell in cells if '"' in cell):
        return cells
    return list(map(unquote, cells))


def read_exact(file: Blob, options: OpenOptions) -> Contents:
    text = as_utf8(file, options)
    return _contents("lines", text, lambda content, rows: _exact(content, file.name, options))


def _contents(name: str, text: Blob, choose: Callable[[str, int | None], list[str]]) -> Contents:
    def read_vocab(rows: int | None) -> Vocab:
        sample_of(text)  # refuses an endless first line before all of it is loaded
        return Vocab(TokenList(choose(from_bytes(text.read(0, text.size)), rows)), text.name)

    return Contents(name, read_vocab=read_vocab)


def _exact(content: str, name: str, options: OpenOptions) -> list[str]:
    tokens = exact_lines(content)
    check_token_lengths(tokens, name)
    warn_of_raw_bytes(raw_byte_places(tokens, name, options), name)
    if "" in tokens:
        blank = [index for index, token in enumerate(tokens) if not token]
        takes = counted(len(blank), "blank line takes", "blank lines each take")
        warn(f"{takes} an ID, as an empty token (ID {listed(blank)})", name)
    return tokens


def _forgiving(content: str, name: str, options: OpenOptions) -> list[str]:
    lines = _trimmed_lines(content)
    check_token_lengths(lines, name)
    has_raw = raw_byte_places(lines, name, options)
    while lines and not lines[-1]:
        lines.pop()
    if "" in lines:
        blank = [number for number, line in enumerate(lines, 1) if not line]
        note(
            f"skipped {counted(len(blank), 'blank line')} (line {listed(blank)}), which moves "
            f"later IDs; {option('source_format', 'lines')} gives every line an ID",
            name,
        )
        lines = list(filter(None, lines))
    if has_raw:
        warn_of_raw_bytes([at for at, token in enumerate(lines) if has_raw_bytes(token)], name)
    return lines


def _trimmed_lines(content: str) -> list[str]:
    lines = content.split("\n" if "\n" in content else "\r")
    if any(character in content for character in _AROUND_A_TOKEN):
        return [line.strip(_AROUND_A_TOKEN) for line in lines]
    return lines


def write_vocab(vocab: Vocab, stem: Path, outputs: Outputs) -> None:
    """Write STEM.vocab.txt if that reads back the same, and otherwise STEM.vocab.json."""
    from embcli.formats.vocab import vocab_json

    plain, as_json = (stem.with_name(f"{stem.name}.vocab.{suffix}") for suffix in ("txt", "json"))
    tokens = list(vocab.tokens)
    if not tokens:
        refuse_stale(plain, as_json)
    elif lines := _as_lines(tokens):
        outputs.create(plain).write(lines)
    else:
        refuse_stale(plain)
        outputs.create(as_json).write(vocab_json.dump(tokens))


def _as_lines(tokens: Sequence[str | None]) -> bytes | None:
    from embcli.formats.detect import detect

    plain = [token for token in tokens if token and token == token.strip(_AROUND_A_TOKEN)]
    content = "".join(f"{token}\n" for token in plain)
    if content.count("\n") != len(tokens) or len(plain) != len(tokens):
        return None
    if "\r" in content or content.startswith("\ufeff") or has_raw_bytes(content):
        return None
    data = to_bytes(content)
    # These mark bzip2, zip and tar, which are unpacked before the format is detected.
    if data.startswith((b"BZh", b"PK\x03", b"PK\x05")) or data[257:262] == b"ustar":
        return None
    try:
        blob = MemoryBlob(data, "vocab.txt")
        found = {detect(blob, OpenOptions(), as_vocabulary) for as_vocabulary in (False, True)}
    except EmbcliError:
        return None
    return data if found == {"token-list"} else None
