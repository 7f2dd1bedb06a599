"""SOURCE and ITEMS as a learner types them: the source may be left out, or the two mixed up."""

import re
import sys
from pathlib import Path
from typing import Any

from embcli.commands.shared.items import id_syntax
from embcli.commands.shared.opening import is_stdin, names_a_source
from embcli.core.errors import EmbcliError
from embcli.core.escapes import shell_word
from embcli.core.messages import retry
from embcli.core.notices import note, warn
from embcli.core.segment import has_unspaced_script

_SAMPLE, _SAMPLE_WORDS, _SAMPLE_DIM = "sample:tiny", ["cat", "sat", "cat"], 5
_VECTORS = "sample:vectors"
_KINDS_OF_VECTORS = ("glove", "word2vec", "fasttext")
_LONGEST_UNSPACED_WORD = 5  # characters
_QUOTED = "[「『“‘](.* .*)[」』”’]"
_SUFFIX = r"[^\s.]\.[a-z][a-z0-9]{1,11}$"


def source_and_items(command: str, typed: dict[str, Any], line: list[str]) -> dict[str, Any]:
    """What the arguments stand for, as changes to `typed`. `line` is all that was typed."""
    first, items = typed["source"], typed["items"] or []
    if typed.get("pad") and items and not typed["tokens"]:
        _check_pad(items, line)
    if first is None:
        return {} if typed["text"] else _sample(command, typed)
    is_text = typed["text"] and line.index("--text") < line.index(first)
    if ("(" in first or "（" in first) and not is_text:
        from embcli.cli.pasted_python import reject_python

        reject_python(command, first, items)
    if names_a_source(first):
        if "[" in first and not items:
            _reject_ids_without_a_source(first, items, typed["dim"])
        return {}
    if typed["text"]:
        return _with_text(command, first, items, is_text)
    return _in_place_of_a_source(command, first, items, typed)


def _with_text(command: str, first: str, items: list[str], follows_flag: bool) -> dict[str, Any]:
    """`first` is no file. It is the first sentence, or a mistyped source."""
    if _looks_like_a_path(first):
        if not items:
            raise EmbcliError(
                f"{first}: no such file or folder",
                "It looks like a path, so it was taken as the source. If it is the text, pipe it "
                f"in: echo {shell_word(first)} | embcli {command} --text",
            )
        return {}
    # In `lookup my-modle --text "a sentence"`, the first argument is a mistyped source.
    if not follows_flag and (items or not _is_a_sentence(first)):
        _reject_a_models_name(first)
        return {}
    if whole := _one_sentence(command, [first, *items]):
        again = retry(source=None, items=[whole])
        note(f"each argument is a sentence of its own, unless plain quotes join them{again}")
    return {"source": None, "items": [first, *items]}


def reject_words_without_a_table(first: str, items: list[str]) -> None:
    """For a command that compares rows, as in `neighbors king`. A new table would mean nothing."""
    words = [first, *items]
    if names_a_source(first) or _looks_like_a_path(first, least_likeness=0.8):
        return
    _reject_a_models_name(first)
    _reject_the_source_last(words)
    sample = f"{_VECTORS}-ja" if has_unspaced_script(first) else _VECTORS
    raise EmbcliError(
        f"{first}: no such file or folder",
        "Check the path. A table comes before any words." + retry(source=sample, items=words),
    )


def _one_sentence(command: str, words: list[str]) -> str | None:
    """The sentence that the shell cut into these words, where that would change how it is split."""
    if len(words) < 2 or any(len(word.split()) != 1 for word in words):
        return None
    if in_quotes := re.fullmatch(_QUOTED, " ".join(words)):
        return in_quotes[1]
    # Those who ask about padding give several sentences, however short.
    are_words = command != "padding" and max(map(len, words)) <= _LONGEST_UNSPACED_WORD
    return " ".join(words) if are_words and has_unspaced_script("".join(words)) else None


def is_typed_by_hand() -> bool:
    """A script that lost its source must fail, and not print a table of random numbers."""
    return sys.stdin.isatty() and sys.stdout.isatty()


def _sample(command: str, typed: dict[str, Any]) -> dict[str, Any]:
    items = _SAMPLE_WORDS if command == "lookup" else None
    if not is_typed_by_hand() or typed["output"]:
        raise EmbcliError(
            "the argument SOURCE is missing",
            f'Name a table, or pass --text "a sentence". See `embcli {command} --help`.'
            + retry(source=_SAMPLE, items=items),
        )
    if id_syntax.is_id(typed["vocab"] or ""):
        again = retry(source=f"random:{typed['vocab']}", vocab=None, items=items and ["0", "1"])
        raise EmbcliError("--vocab names a file", f"The source gives a new table's size.{again}")
    size = [id_syntax.in_ascii(str(typed.get(axis))) for axis in ("rows", "columns")]
    if all(map(id_syntax.is_id, size)):
        raise EmbcliError(
            "--rows and --columns choose a part of a table, and none was named",
            "The source gives a new table's size."
            + retry(source=f"random:{'x'.join(size)}", rows=None, columns=None),
        )
    note(f"no source was given, so this runs on {_SAMPLE}, a vocabulary of 4 words")
    return {"source": _SAMPLE, "items": items, "dim": typed["dim"] or _SAMPLE_DIM}


def _in_place_of_a_source(
    command: str, first: str, items: list[str], typed: dict[str, Any]
) -> dict[str, Any]:
    """`first` is no file. It may be a size, IDs, words, or a mistyped path."""
    missing = f"{first}: no such file or folder"
    words, vocab = [first, *items], typed["vocab"]
    if re.fullmatch(r"(?s)\{\s*[\"'].*\}", first):
        piped = " ".join(map(shell_word, ["-", *items]))
        piped += f" --dim {typed['dim']}" if typed["dim"] else ""
        raise EmbcliError(
            "a dictionary of words and IDs is read from a file, or from standard input",
            f"Run: echo {shell_word(first)} | embcli {command} {piped}",
        )
    # Two numbers are a size if the IDs follow as a list, or if the command needs none.
    is_a_size = "," in "".join(items[1:2]) or (command == "show-table" and len(items) == 1)
    written, rest = ("x".join(words[:2]), items[1:]) if is_a_size else (first, items)
    if size := re.fullmatch(r"([1-9][0-9]*)[xX×*]([1-9][0-9]*)", id_syntax.in_ascii(written)):
        table = f"random:{size[1]}x{size[2]}"
        again = retry(source=table, items=rest)
        raise EmbcliError(missing, f"For a new table, write {table}.{again}")
    if vocab and names_a_source(vocab) and not _looks_like_a_path(first):
        again = retry(source=vocab, items=words, vocab=None)
        raise EmbcliError(missing, f"A vocabulary alone is a source, and comes first.{again}")
    if first.startswith("["):
        from embcli.commands.shared.items.mistakes import written_list

        if error := written_list(" ".join(words), source=None):
            raise error
    _reject_the_source_last(words)
    _reject_ids_without_a_source(first, items, typed["dim"])
    if _looks_like_a_path(first, least_likeness=0.8):
        return {}
    _reject_a_models_name(first)
    if _is_a_sentence(first) and is_typed_by_hand():
        note("no file has that name, so it was split into words, as --text does")
        whole = _one_sentence(command, words)
        return {"source": None, "items": [whole] if whole else words, "text": True}
    if len(items) and id_syntax.parse_ids(" ".join(items)):
        return {}
    is_spaced = any(len(word.split()) > 1 for word in words)
    sentences = words if is_spaced else [_one_sentence(command, words) or " ".join(words)]
    again = retry(source=None, items=sentences, text=True, vocab=None)
    raise EmbcliError(missing, f"Check the path. --text makes a table for your own words.{again}")


def _reject_a_models_name(first: str) -> None:
    """Unlike words, the names of models have a digit or several hyphens."""
    if first.lower() in _KINDS_OF_VECTORS:
        raise EmbcliError(
            f"{first}: no such file or folder",
            f"Name a file of {first} vectors. embcli comes with a small table of trained ones."
            + retry(source=_VECTORS),
        )
    if re.fullmatch(r"[A-Za-z][\w.-]*", first, re.ASCII) and re.search(r"[0-9]|-.*-|-base$", first):
        raise EmbcliError(
            f"{first}: no such file or folder",
            f"Check the path. For a Hugging Face model, write hf:{first}"
            + retry(source=f"hf:{first}"),
        )


def _reject_the_source_last(words: list[str]) -> None:
    *items, last = words
    if not items or not names_a_source(last) or "[" in last or is_stdin(last):
        return
    if id_syntax.is_id(items[0]) or not _looks_like_a_path(items[0], least_likeness=0.8):
        again = retry(source=last, items=items)
        raise EmbcliError(f"{items[0]}: no such file or folder", f"The table comes first.{again}")


def _reject_ids_without_a_source(first: str, items: list[str], dim: int | None) -> None:
    words = [first, *items]
    try:
        sequences = id_syntax.parse_ids(id_syntax.in_ascii(" ".join(words))) or []
    except EmbcliError:
        return
    ids = [token_id for sequence in sequences for token_id in sequence]
    # Rows of equal length are pasted weights.
    is_a_table = len(sequences) > 1 and len({*map(len, sequences)}) == 1
    if ids and min(ids) >= 0 and not (is_a_table or re.match(r"\D*\[\s*\[[^]]*\]\s*\]", first)):
        again = retry(source=f"random:{max(ids) + 1}x{dim or _SAMPLE_DIM}", items=words, dim=None)
        raise EmbcliError(
            "these are IDs, and there is no table to look them up in",
            f"A table, or a file, comes before the IDs.{again}",
        )


def _check_pad(items: list[str], line: list[str]) -> None:
    """--pad takes no value, so the 0 of `--pad 0` would be looked up as one more ID."""
    place = line.index("--pad")
    row = "".join(line[place + 1 : place + 2])
    if row == "True" and items[-1] == row and "[" in items[0]:
        raise EmbcliError("--pad takes no value", f"Leave True out.{retry(items=items[:-1])}")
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
