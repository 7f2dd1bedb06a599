"""Sources that are written out on the command line: pasted weights, and a text's own vocabulary."""

import os
import re
from collections.abc import Sequence

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import to_bytes
from embcli.core.notices import note
from embcli.core.options import OpenOptions
from embcli.core.segment import UNSPACED_SCRIPTS, Splitting, split_text
from embcli.core.tokens import TokenList
from embcli.core.vocab import Vocab
from embcli.storage.blob import MemoryBlob

PASTED_WEIGHTS = "the pasted weights"
THE_TEXT = "the text"


def is_pasted(name: str) -> bool:
    """Whether a source's name is the weights themselves. A file of that name comes first."""
    if "[" not in name or os.path.exists(name):  # noqa: PTH110 - never raises, even for a long name
        return False
    from embcli.formats.text import pasted

    is_list = re.fullmatch(r"\s*\[[-+.,0-9eE\s\[\]]*", name) is not None
    return is_list or pasted.recognise(name)


def is_layer(name: str) -> bool:
    """Whether a source's name is a call of `nn.Embedding`, perhaps with what it is assigned to."""
    call = r"\s*(?:[\w.]+ *= *|\(\w+\): *)?(?:torch\.)?(?:nn\.)?Embedding\("
    return "Embedding(" in name and bool(re.match(call, name)) and not os.path.exists(name)  # noqa: PTH110


def read_pasted(name: str, options: OpenOptions, as_vocabulary: bool) -> Contents:
    from embcli.formats.text import pasted

    options.reject(("source_format", "member", "encoding"), "the weights are not in a file")
    contents = pasted.read(MemoryBlob(to_bytes(name), PASTED_WEIGHTS), options)
    rows, dim = contents.tensors["weight"].shape
    note(f"the pasted numbers were taken as a table's weights ({rows:,} x {dim:,}), not as IDs")
    return contents


def read_text(sentences: Sequence[str], splitting: Splitting) -> Contents:
    """<pad> gets ID 0, and each other token the next ID when it first appears."""
    # Spaces between Japanese or Chinese words say where each ends, unless they part whole clauses.
    is_spaced = any(len(each.split()) > 1 for each in sentences) and splitting.split != "char"
    is_spaced = is_spaced and not re.search(r"\w[。、！？，]", " ".join(sentences))
    tokens = [token for each in sentences for token in split_text(each, None, splitting, is_spaced)]
    if not tokens:
        raise EmbcliError("the text has no words to make a vocabulary from", "Write a sentence.")
    is_unspaced = re.search(f"[{UNSPACED_SCRIPTS}]{{2}}", "\n".join(sentences))
    if is_unspaced and not is_spaced and splitting.split != "char":
        note("text without spaces was split into characters; put spaces between its words")
    ordered = list(dict.fromkeys(["<pad>", *tokens]))
    vocab = Vocab(TokenList(ordered), THE_TEXT, declared_spelling="plain")
    return Contents("text", read_vocab=lambda rows: vocab)
