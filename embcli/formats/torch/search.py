"""Search an unpickled checkpoint for tensors, hyper-parameters and lists of tokens."""

import re
from collections.abc import Iterator
from typing import Any

from embcli.core import limits
from embcli.core.contents import StoredTensor
from embcli.core.notices import warn
from embcli.formats.arrays.embedded_vocab import Candidate
from embcli.formats.arrays.npy import WEIGHT, array_tokens
from embcli.formats.torch.pickles import Instance, as_key
from embcli.formats.torch.tensors import TensorReader, numpy_array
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
            (not path or _VOCAB_NAME.search(path))
            and not _COUNTS_NAME.search(path)
            and len(self.vocabularies) < _MOST_CANDIDATES
            and (candidate := _as_vocabulary(path, value, self._reader.source))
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


def _parts(value: Instance) -> Iterator[Any]:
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


def _as_vocabulary(name: str, value: Any, source: str) -> Candidate | None:
    """A list of tokens, or a dictionary from tokens to the IDs 0 to n-1, or the reverse."""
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
        if all(type(token_id) is int and 0 <= token_id < len(value) for token_id in value.values()):
            by_id = {token_id: token for token, token_id in value.items()}
        else:
            by_id = value
        value = [by_id.get(token_id) for token_id in range(len(value))]
    elif isinstance(value, tuple):
        return None  # A tuple of strings is nearly always the arguments of a call.
    if not all(isinstance(token, str) for token in value):
        return None
    return Candidate(name, len(value), lambda: value)
