"""SOURCE and ITEMS as a learner types them: the source may be left out, or the two mixed up."""

import re
import sys
from pathlib import Path
from typing import Any

from embcli.commands.shared.items import id_syntax
from embcli.commands.shared.opening import names_a_source
from embcli.core.errors import EmbcliError
from embcli.core.messages import retry
from embcli.core.notices import note, warn
from embcli.core.segment import has_unspaced_script

_SAMPLE, _SAMPLE_WORDS, _SAMPLE_DIM = "sample:tiny", ["cat", "sat", "cat"], 5
_SUFFIX = r"[^\s.]\.[a-z][a-z0-9]{1,11}$"


def source_and_items(command: str, typed: dict[str, Any], line: list[str]) -> dict[str, Any]:
    """What the arguments stand for, as changes to `typed`. `line` is all that was typed."""
    first, items = typed["source"], typed["items"] or []
    if typed.get("pad") and items:
        _check_pad(items, line)
    if first is None:
        return {} if typed["text"] else _sample(command, typed)
    if names_a_source(first):
        if "[" in first and not items:
            _reject_ids_without_a_source(first, items)
        return {}
    if not typed["text"]:
        return _in_place_of_a_source(first, items)
    if _looks_like_a_path(first):
        if not items:
            import shlex

            raise EmbcliError(
                f"{first}: no such file or folder",
                "It looks like a path, so it was taken as the source. If it is the text, pipe it "
                f"in: echo {shlex.quote(first)} | embcli {command} --text",
            )
        return {}
    # In `lookup my-modle --text "a sentence"`, the first argument is a mistyped source.
    if line.index(first) < line.index("--text") and (items or not _is_a_sentence(first)):
        return {}
    return {"source": None, "items": [first, *items]}


def _is_typed_by_hand() -> bool:
    """A script that lost its source must fail, and not print a table of random numbers."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def _sample(command: str, typed: dict[str, Any]) -> dict[str, Any]:
    items = _SAMPLE_WORDS if command == "lookup" else None
    if not _is_typed_by_hand() or typed["output"]:
        raise EmbcliError(
            "the argument SOURCE is missing",
            f'Name a table, or pass --text "a sentence". See `embcli {command} --help`.'
            + retry(source=_SAMPLE, items=items),
        )
    note(f"no source was given, so this runs on {_SAMPLE}, a vocabulary of 4 words")
    return {"source": _SAMPLE, "items": items, "dim": typed["dim"] or _SAMPLE_DIM}


def _in_place_of_a_source(first: str, items: list[str]) -> dict[str, Any]:
    """`first` is no file. It may be a size, IDs, words, or a mistyped path."""
    missing = f"{first}: no such file or folder"
    if re.fullmatch(r"[0-9]+[xX×][0-9]+", first):
        fix = f"For a new table, write random:{first}.{retry(source=f'random:{first}')}"
        raise EmbcliError(missing, fix)
    _reject_ids_without_a_source(first, items)
    if _looks_like_a_path(first, least_likeness=0.8):
        return {}
    words = [first, *items]
    if _is_a_sentence(first) and _is_typed_by_hand():
        note("no file has that name, so it was split into words, as --text does")
        return {"source": None, "items": words, "text": True}
    if len(items) and id_syntax.parse_ids(" ".join(items)):
        return {}
    sentences = words if any(len(word.split()) > 1 for word in words) else [" ".join(words)]
    again = retry(source=None, items=sentences, text=True)
    raise EmbcliError(missing, f"Check the path. --text makes a table for your own words.{again}")


def _reject_ids_without_a_source(first: str, items: list[str]) -> None:
    words = [first, *items]
    if names_a_source(words[-1]) and "[" not in words[-1] and id_syntax.is_id(first):
        again = retry(source=words[-1], items=words[:-1])
        raise EmbcliError(f"{first}: no such file or folder", f"The table comes first.{again}")
    try:
        sequences = id_syntax.parse_ids(id_syntax.in_ascii(" ".join(words))) or []
    except EmbcliError:
        return
    ids = [token_id for sequence in sequences for token_id in sequence]
    # Rows of equal length are pasted weights.
    is_a_table = len(sequences) > 1 and len({*map(len, sequences)}) == 1
    if ids and min(ids) >= 0 and not (is_a_table or re.match(r"\D*\[\s*\[[^]]*\]\s*\]", first)):
        again = retry(source=f"random:{max(ids) + 1}x{_SAMPLE_DIM}", items=words, dim=None)
        raise EmbcliError(
            "these are IDs, and there is no table to look them up in",
            f"A table, or a file, comes before the IDs.{again}",
        )


def _check_pad(items: list[str], line: list[str]) -> None:
    """--pad takes no value, so the 0 of `--pad 0` would be looked up as one more ID."""
    place = line.index("--pad")
    row = "".join(line[place + 1 : place + 2])
    if not id_syntax.is_id(row):
        return
    after = sum(1 for word in line[place + 1 :] if word == row)
    at = max(0, len(items) - 1 - items[::-1].index(row)) if after == 1 else items.index(row)
    others = items[:at] + items[at + 1 :]
    again = retry(items=others, padding_idx=row)
    if at or not all(map(id_syntax.is_id, others)):
        raise EmbcliError(
            f"--pad takes no value, so {row} would be one more item",
            f"--padding-idx {row} chooses the padding row.{again}",
        )
    warn(f"--pad takes no value, so {row} was read as an ID; --padding-idx names the row{again}")


def _is_a_sentence(text: str) -> bool:
    return len(text.split()) > 1 or has_unspaced_script(text)


def _looks_like_a_path(text: str, least_likeness: float = 0.9) -> bool:
    """`least_likeness` is how similar the text must be to a file name in the working folder."""
    if re.search(rf"^(?:\.{{0,2}}|~)[/\\]\S|{_SUFFIX}", text):
        return True
    if len(text.split()) == 1 and re.search(r"[/\\]|^\w+:\S", text, re.ASCII):
        return True
    if len(text) > 255 or "\0" in text:
        return False
    from difflib import get_close_matches

    if "/" in text:
        return Path(text).parent.is_dir()
    names = [entry.name for entry in Path().iterdir()]
    return bool(get_close_matches(text, names, 1, least_likeness))
