"""Search an unpickled checkpoint for tensors, hyper-parameters and lists of tokens."""

import re
from collections.abc import Iterator
from itertools import takewhile
from typing import Any

from embcli.core import limits
from embcli.core.contents import NAME_OF_IDS, Contents, StoredTensor
from embcli.core.notices import warn
from embcli.core.vocab import Vocab
from embcli.formats.arrays.embedded_vocab import Candidate, fitting_vocab
from embcli.formats.arrays.npy import WEIGHT, array_tokens
from embcli.formats.torch.pickles import Instance, as_key
from embcli.formats.torch.tensors import TensorReader, numpy_array, scalar
from embcli.storage.blob import MemoryBlob

# Where a module keeps its parts. Leaving these out of a path gives the names of `state_dict()`.
_MODULE_PARTS = ("_modules", "_parameters", "_buffers")
_DICTIONARIES = ("OrderedDict", "defaultdict", "dict")
_CONFIG_NAME = re.compile(r"(^|[._])(args|config|cfg|opts?|hparams|hyper_?param(eter)?s)$")
_VOCAB_NAME = re.compile(r"vocab|itos|stoi|tok|word|char|symbols|dictionary|w2i|i2w", re.IGNORECASE)
_COUNTS_NAME = re.compile(r"count|freq", re.IGNORECASE)
_MOST_CANDIDATES = 64
_LONGEST_NAME = 500


class CheckpointSearch:
    """Each container is visited once, so a cycle or a shared object cannot slow the search."""

    def __init__(self, reader: TensorReader) -> None:
        self.tensors: dict[str, StoredTensor] = {}
        self.config: dict[str, Any] = {}
        self.vocabularies: list[Candidate] = []
        self._reader = reader
        # Each object that has attributes, by its path: its class and those attributes.
        self.objects: list[tuple[str, str, dict[Any, Any]]] = []
        self.classes: set[str] = set()
        self.has_numbers = False  # in a list of floats, which may be a vector
        self._namespaces: set[int] = set()
        self._seen: dict[int, object] = {}
        self._met_long_name = False

    def search(self, root: Any, name: str = "") -> None:
        pending = [iter([(name, root)] if _is_container(root) else [])]
        while pending:
            for path, value in pending[-1]:
                if self._is_new_container(path, value):
                    pending.append(self._children(path, value))
                    break
            else:
                pending.pop()

    def contents(self, format_name: str) -> Contents:
        tensors, candidates, source = self.tensors, self.vocabularies, self._reader.source
        sizes = {each.shape[0] for each in tensors.values() if len(each.shape) == 2}

        def read_vocab(rows: int | None) -> Vocab:
            # With no table, as in a torchtext Vocab, the file is a vocabulary of any length.
            if not tensors and all(each.length != rows for each in candidates):
                rows = None
            return fitting_vocab(candidates, rows, source, sizes)

        is_bare = list(tensors) == [WEIGHT] and len(tensors[WEIGHT].shape) == 2
        token_tensor = WEIGHT if is_bare else None
        return Contents(format_name, tensors, read_vocab, token_tensor, config=self.config)

    def _is_new_container(self, path: str, value: Any) -> bool:
        if isinstance(value, Instance) and (tensor := self._reader.tensor(path or WEIGHT, value)):
            name = path or WEIGHT
            # {"a.b": x, "a": {"b": y}} gives one name twice.
            self.tensors[f"{name}#{len(self.tensors)}" if name in self.tensors else name] = tensor
            limits.TENSORS.check(len(self.tensors), self._reader.source)
            return False
        if id(value) in self._seen:
            return False
        self._seen[id(value)] = value
        self._collect_settings(path, value)
        return True

    def _collect_settings(self, path: str, value: Any) -> None:
        """Keep what is not a tensor: a layer's options, hyper-parameters or a vocabulary."""
        if isinstance(value, Instance):
            self.classes.add(value.name)
        self.has_numbers |= isinstance(value, list) and type(value[0]) is float
        if isinstance(value, Instance) and type(value.state) is dict:
            self.objects.append((path, value.name, value.state))
            if value.name == "argparse.Namespace":
                self._namespaces.add(id(value.state))
        is_config = _CONFIG_NAME.search(path) or id(value) in self._namespaces
        if is_config and isinstance(value, dict):
            for key, setting in value.items():
                if isinstance(key, str) and _is_plain(setting):
                    self.config.setdefault(key, setting)
        if (
            (
                not path
                or path.isdecimal()
                or _VOCAB_NAME.search(path)
                or re.fullmatch(NAME_OF_IDS, path)
            )
            and not _COUNTS_NAME.search(path)
            and len(self.vocabularies) < _MOST_CANDIDATES
            and (candidate := as_vocabulary(path, value, self._reader.source))
        ):
            self.vocabularies.append(candidate)

    def _children(self, path: str, value: Any) -> Iterator[tuple[str, Any]]:
        if isinstance(value, Instance):
            yield from ((path, part) for part in _parts(value) if _is_container(part))
            return
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            if not _is_container(child):
                continue
            label = str(key) if isinstance(key, str | int | float) else "?"
            if len(path) + len(label) <= _LONGEST_NAME:
                yield path if key in _MODULE_PARTS else f"{path}.{label}" if path else label, child
            elif not self._met_long_name:
                self._met_long_name = True
                warn("some of it is nested too deeply to be searched", self._reader.source)


def entries_of(value: Any) -> dict[Any, Any] | None:
    """The entries of a dictionary of any of the usual classes."""
    if isinstance(value, Instance) and value.name.endswith(_DICTIONARIES):
        return value.items
    return value if isinstance(value, dict) else None


def _parts(value: Instance) -> Iterator[Any]:
    if value.name == "collections.Counter":  # Its numbers are counts, and never IDs.
        return
    yield from (value.items, value.elements)
    # An object with __slots__ has two dictionaries for its state.
    state = value.state
    yield from state if type(state) is tuple and len(state) == 2 else [state]
    if value.name.endswith(_DICTIONARIES) and len(value.args) == 1:
        # Python 2 pickled an OrderedDict as a call on a list of pairs. The list is emptied, so
        # that its values are not found a second time under other names.
        if type(pairs := value.args[0]) is list:
            yield {as_key(pair[0]): pair[1] for pair in pairs if _is_pair(pair)}
            pairs.clear()
        yield value.args[0]
    else:
        yield value.args


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2


def _is_container(value: Any) -> bool:
    return isinstance(value, Instance) or (isinstance(value, dict | list | tuple) and bool(value))


def _is_plain(value: Any) -> bool:
    return isinstance(value, str | float | None) or (
        isinstance(value, int) and value.bit_length() < 64
    )


def as_vocabulary(name: str, value: Any, source: str) -> Candidate | None:
    """A list of tokens, or a dictionary from tokens to their IDs, or the reverse."""
    if isinstance(value, Instance):
        if not (array := numpy_array(value)) or not array[0].is_token_list:
            return None
        header, data = array
        return Candidate(
            name,
            header.shape[0],
            lambda: array_tokens(header, MemoryBlob(data(), source).part(0, header.data_bytes)),
        )
    if isinstance(value, dict):
        return _with_own_ids(name, value)
    if re.fullmatch(NAME_OF_IDS, name) and {type(scalar(each)) for each in value} == {int}:
        keys = [str(scalar(each)) for each in value]
        is_key = len(set(keys)) == len(keys) and keys != list(map(str, range(len(keys))))
        return Candidate(name, len(keys), lambda: keys) if is_key else None
    # A tuple of strings is nearly always the arguments of a call.
    tokens = [] if isinstance(value, tuple) else list(takewhile(_is_text, map(scalar, value)))
    return Candidate(name, len(tokens), lambda: tokens) if len(tokens) == len(value) else None


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def numbered_tokens(value: dict[Any, Any]) -> list[tuple[str, int]] | None:
    """Each token with its number, whichever of the two is the key."""
    pairs = []
    for key, entry in value.items():
        match scalar(key), scalar(entry):
            case (str(token), int(number)) | (int(number), str(token)) if type(number) is int:
                pairs.append((token, number))
            case _:
                return None
    return pairs


def _with_own_ids(name: str, value: dict[Any, Any]) -> Candidate | None:
    pairs = numbered_tokens(value) or []
    by_id = {token_id: token for token, token_id in reversed(pairs)}
    aliases = [(token, token_id) for token, token_id in pairs if by_id[token_id] != token]
    length = max(by_id, default=0) + 1
    # Counts and settings are numbers too, but they repeat, or leave most IDs unused.
    if length > 2 * len(by_id) or min(by_id) < 0 or len(aliases) > max(1, len(pairs) // 10):
        return None
    tokens = list(map(by_id.get, range(length)))
    return Candidate(name, length, lambda: tokens, "char" not in name.lower(), aliases)
