"""Name what a learner meant by items that cannot be looked up, and give the command that works."""

import ast
import re
from collections.abc import Sequence

import numpy as np

from embcli.commands.shared.items import id_syntax
from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.messages import option, retry, without_retry
from embcli.core.segment import has_unspaced_script
from embcli.core.table import Table

_NUMBER = r"(?<![\w.])-?(?:[0-9]{1,18}\.?[0-9]*|\.[0-9]+)(?![\w.])"
_JAPANESE_TWINS = ("sample:vectors", "sample:vocab")
_WORD = r"[^\s+−-]+"


def explained(error: EmbcliError, items: Sequence[str], table: Table) -> EmbcliError:
    """A better error for these arguments, or else `error` with a command to try."""
    text = " ".join(items)
    found = _floats(text, table) or written_analogy(items) or _python(text, table)
    if found := found or (written_list(text) if len(table.vocab) else None):
        return found
    words = re.findall(r"[^\s,、，]+", text)
    if re.search("[,、，]", text) and words and all(table.vocab.match(words)):
        again = retry(items=words, text=False)
        return EmbcliError(error.cause, f"Words take no commas between them.{again}")
    if without_retry(error.fix or "")[1]:
        return error
    if table.origin.source in _JAPANESE_TWINS and has_unspaced_script(text):
        twin = f"{table.origin.source}-ja"
        return EmbcliError(error.cause, f"Its words are English.{retry(source=twin)}")
    if not table.is_fresh:
        return error
    ids = [int(each) for each in re.findall(_NUMBER, text) if id_syntax.is_id(each)]
    if "out of range" in error.cause and table.contents.format == "random" and min(ids) >= 0:
        larger = re.sub(
            rf"(?<![0-9]){table.rows}(?![0-9])", str(max(ids) + 1), table.origin.source, count=1
        )
        return EmbcliError(error.cause, f"{error.fix}{retry(source=larger)}")
    if not ids and "[" not in text:
        sentences = items if any(len(item.split()) > 1 for item in items) else [text]
        again = retry(source=None, items=list(sentences), text=True, vocab=None)
        own = f"With no source, {option('text', True)} makes a table for your own words."
        return EmbcliError(error.cause, f"{error.fix} {own}{again}")
    return error


def written_analogy(items: Sequence[str]) -> EmbcliError | None:
    """The error for `king - man + woman`, if that is what the items say."""
    text = " ".join(items)
    is_spaced = re.fullmatch(rf"\S+(?: [-−+] ?{_WORD})+", text)
    # Without spaces, a hyphen alone is part of a word.
    if not is_spaced and not ("+" in text and re.fullmatch(rf"{_WORD}(?:[-−+]{_WORD})+", text)):
        return None
    first, *terms = re.split(r" ?([-−+]) ?" if not is_spaced else r" ([-−+]) ?", text)
    signed = list(zip(terms[::2], terms[1::2], strict=True))
    plus = [word for sign, word in signed if sign == "+"]
    minus = [word for sign, word in signed if sign != "+"]
    return EmbcliError(
        "+ and - do no arithmetic here",
        f"neighbors does that with {option('minus')} and {option('plus')}. If they are tokens, "
        f"pass {option('tokens', True)}."
        + retry(command="neighbors", items=[first], minus=minus, plus=plus),
    )


def _python(text: str, table: Table) -> EmbcliError | None:
    """`torch.arange(4)` and the like, which compute their IDs."""
    if not re.match(r"(?i)(?!\S*(?:tensor|array)\()(?:(?:torch|np|nn|F)\.[\w.]+|a?range)\(", text):
        return None
    ids = np.arange(min(table.rows, 3))
    if bounds := re.fullmatch(r"(?:\w+\.)?a?range\((?:([0-9]{1,2}), *)?([0-9]{1,2})\)", text):
        ids = np.arange(int(bounds[1] or 0), int(bounds[2]))
    elif size := re.search(r"randint\(.*[(\[]((?:[1-9],? *){1,2})[)\]]", text):
        shape = [int(length) for length in re.findall("[0-9]+", size[1])]
        ids = np.arange(np.prod(shape)).reshape(shape) % table.rows
    again = retry(items=[f"tensor({ids.tolist()})"]) if ids.size else ""
    return EmbcliError(
        f"{quoted(text)} is Python, and embcli runs none", f"Write the IDs out.{again}"
    )


def written_list(text: str, **changes: object) -> EmbcliError | None:
    """The error for words in a Python list, such as `["the", "cat"]`. `changes` go to `retry`."""
    if not re.match(r"""[\[\s]+["']""", text):
        return None
    try:
        written = ast.literal_eval(text)
        items = [each if isinstance(each, str) else " ".join(each) for each in written]
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        return None
    are_sentences = any(len(item.split()) > 1 for item in items)
    if "source" in changes and not are_sentences:
        items = [" ".join(items)]
    return EmbcliError(
        "words take no brackets or commas",
        "Give each word, or each sentence, as an argument."
        + retry(items=items, text=are_sentences or "source" in changes, **changes),
    )


def _floats(text: str, table: Table) -> EmbcliError | None:
    numbers = re.findall(_NUMBER, text)
    if not any("." in number for number in numbers):
        return None
    whole = re.sub(_NUMBER, lambda number: str(round(float(number[0]))), text)
    whole = re.sub(r",\s*(?:dtype|requires_grad)=[\w.]+", "", whole).replace("FloatT", "t")
    try:
        sequences = id_syntax.parse_ids(whole)
    except EmbcliError:
        return None
    if not sequences:
        return None
    if ids := id_syntax.one_hot_ids(sequences, table.rows):
        return EmbcliError(
            "these are one-hot vectors, and nn.Embedding takes IDs",
            f"An ID is the place of the 1.{retry(items=list(map(str, ids)))}",
        )
    are_whole = all(float(number).is_integer() for number in numbers)
    return EmbcliError(
        "IDs are whole numbers, and these are floats. torch raises a RuntimeError here, because "
        "nn.Embedding takes only Long or Int indices",
        ("Write them without the decimal point." if are_whole else "There is no row in between.")
        + retry(items=[whole] if "[" in whole else whole.split()),
    )
