"""The model that `--force` replaces. Only files that provably belong to it may be deleted."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from embcli.commands.edit import model_files
from embcli.core.contents import StoredTensor
from embcli.core.errors import EmbcliError
from embcli.core.options import OpenOptions
from embcli.formats.safetensors import saved
from embcli.sources.folders import LocalFolder
from embcli.sources.models import comparing, vocab_files
from embcli.sources.models.model import CONFIG, INDEX_SUFFIX, weights_in
from embcli.sources.models.model_vocab import read_model_vocab
from embcli.sources.models.shards import read_index
from embcli.sources.models.tokenizer_settings import SETTINGS_FILE

# A loader reads these as the settings of the model that lies beside them.
_SETTINGS = (
    r"(?:(?:generation|tokenizer|(?:video_)?(?:pre)?processor|sentence_bert)_)?config\.json"
    r"|(?:special_tokens_map|added_tokens|normalizer|modules|config_sentence_transformers)\.json"
    r"|chat_template\.(?:json|jinja)|additional_chat_templates/[^/]+\.jinja"
)
# Other programs use these names too. The model's own files hold this text.
_MARKS = {
    "modules.json": rb'"path"',
    "normalizer.json": rb'\A\s*{(?:\s*"[^"]*"\s*:\s*"[^"]*"\s*,?){100}',
    "preprocessor_config.json": rb'_type"|_class"|"do_',
    "processor_config.json": rb'_type"|_class"',
}
_IN_A_MODULE = r"config\.json|model\.safetensors|pytorch_model\.bin"
_VARIANT = r"(?:\.(?:(?:fp|bf|float|bfloat|int)\d+|(?:non_)?ema))?"
_LOADED_WEIGHTS = (
    rf"(?:(?:pytorch_)?model|consolidated){_VARIANT}(?:-\d+-of-\d+)?{_VARIANT}\.(?:safetensors|bin)"
    rf"(?:\.index{_VARIANT}\.json)?|(?:tf|flax|rust)_model\b.*\.(?:h5|msgpack|ot|json)"
)
_LOADED_TOKENS = (
    r"tokenizer\.(?:json|model)|vocab\.(?:txt|json)|merges\.txt|tekken\.json"
    r"|(?:spiece|spm|sentencepiece\.bpe)\.model"
)


def misleads_a_loader(name: str) -> bool:
    """Whether some loader would take a file of this name for part of the model beside it."""
    pattern = rf"{_LOADED_WEIGHTS}|{_LOADED_TOKENS}|adapter_config\.json|id_map\.json"
    return name in _MARKS or re.fullmatch(pattern, name) is not None


def is_id_map(path: Path) -> bool:
    """Whether the file is such as a trim writes: old IDs, mapped to 0, 1, 2 and so on."""
    with suppress(EmbcliError):
        ids = LocalFolder(path.parent).read_settings(path.name)
        return bool(ids) and all(map(str.isdigit, ids)) and [*ids.values()] == [*range(len(ids))]
    return False


class ReplacedModel:
    def __init__(self, path: Path) -> None:
        self._path, self._folder = path, LocalFolder(path)

    @cached_property
    def exists(self) -> bool:
        """Whether the folder holds weights, and something that says they are a model's."""
        folder = self._folder
        if not self._weights:
            return False
        if folder.has(CONFIG):
            config = self._settings(CONFIG)
            # A project's own settings may have a "model_type" too.
            marks = {"architectures", "transformers_version", "vocab_size", "text_config"}
            is_marked = bool(marks & config.keys()) or any(map(folder.has, vocab_files.NAMES))
            return is_marked and bool(config.keys() & {"model_type", "architectures"})
        contents = model_files.tensors_in(folder, self._weights[0])
        is_saved_table = contents is not None and saved.VERSION_KEY in contents.metadata
        return is_saved_table or (contents is not None and folder.has(vocab_files.TOKENIZER_JSON))

    @cached_property
    def users_entries(self) -> list[str]:
        """The files and folders that are not the model's, as paths inside the folder."""
        if not self._path.is_dir():
            return []
        own = {*self._weights, *self._other_weights(), *self._vocabularies(), *self._own_code()}
        own |= {model_files.ID_MAP} if is_id_map(self._path / model_files.ID_MAP) else set()
        modules = model_files.module_folders(self._folder)
        names = []
        for entry in sorted(self._path.iterdir()):
            is_mixed = entry.name in (*modules, "additional_chat_templates")
            if is_mixed and entry.is_dir() and not entry.is_symlink():
                inside = [each.name for each in sorted(entry.iterdir())]
                names += [f"{entry.name}/{n}" for n in inside if not re.fullmatch(_IN_A_MODULE, n)]
            elif entry.name not in own:
                names.append(entry.name)
        return [name for name in names if not self._is_own_setting(name)]

    def _is_own_setting(self, name: str) -> bool:
        if not re.fullmatch(_SETTINGS, name) or not self._folder.has(name):
            return False
        return name not in _MARKS or bool(
            re.search(_MARKS[name], self._folder.read_small(name) or b"")
        )

    @cached_property
    def _weights(self) -> list[str]:
        """The files that transformers loads."""
        names = weights_in(self._folder)
        if len(names) == 1 and names[0].endswith(INDEX_SUFFIX):
            return self._with_shards(names[0])
        if len(names) == 1 and re.fullmatch(_LOADED_WEIGHTS, names[0]):
            return names
        # An edit keeps an unusual name. Such a file is the model's if it has the model's table.
        config = self._settings(CONFIG)
        tensors = self._tensors(names).values() if len(names) == 1 else ()
        return names if any(config.get("vocab_size") in t.shape[:1] for t in tensors) else []

    def _with_shards(self, index: str) -> list[str]:
        with suppress(EmbcliError):
            return [*sorted(set(read_index(self._folder, index).values())), index]
        return [index]

    def _other_weights(self) -> Iterator[str]:
        """The same values in another file, such as a half-precision variant."""
        names = [n for n in self._folder.names if re.fullmatch(_LOADED_WEIGHTS, n)]
        names = [name for name in names if name not in self._weights]
        ours = self._tensors(self._weights) if names else {}
        copies = set()
        for name in names:
            theirs = self._tensors([name])
            # A torch file also holds the second name of each tied tensor, and more buffers.
            shared = [each for each in theirs if each in ours]
            with suppress(EmbcliError):
                if 2 * len(shared) > len(theirs) and all(
                    comparing.same_values(ours[each], theirs[each]) for each in shared
                ):
                    copies.add(name)
        yield from copies
        for index in (name for name in names if name.endswith(".json")):
            if (shards := self._with_shards(index)[:-1]) and copies.issuperset(shards):
                yield index

    def _tensors(self, names: list[str]) -> dict[str, StoredTensor]:
        readable = (name for name in names if not name.endswith(".json") and self._folder.has(name))
        files = (model_files.tensors_in(self._folder, name) for name in readable)
        return {name: each for file in files if file for name, each in file.tensors.items()}

    def _vocabularies(self) -> Iterator[str]:
        """The file of tokens that is loaded, and the others that hold the same tokens."""
        names = [name for name in vocab_files.NAMES if self._folder.has(name)]
        if not names or not misleads_a_loader(names[0]):
            return
        yield names[0]
        has_merges = self._folder.has(vocab_files.MERGES)
        ours = self._tokens(names[0]) if names[1:] or has_merges else set()
        for name in filter(misleads_a_loader, names[1:]):
            theirs = self._tokens(name)
            if 10 * len(theirs & ours) > 9 * max(len(theirs), len(ours) // 2):
                yield name
        if has_merges:
            text = (self._folder.read_small(vocab_files.MERGES) or b"").decode(errors="replace")
            lines = [line for line in text.split("\n") if line and not line.startswith("#version")]
            if all(ours.issuperset(line.removesuffix("\r").split(" ")) for line in lines):
                yield vocab_files.MERGES

    def _tokens(self, name: str) -> set[str | None]:
        with suppress(EmbcliError):
            config = self._settings(CONFIG)
            return set(read_model_vocab(self._folder, config, OpenOptions(), None, name).tokens)
        return set()

    def _own_code(self) -> Iterator[str]:
        """The modules that the settings name."""
        for name in (CONFIG, SETTINGS_FILE):
            classes = str(self._settings(name).get("auto_map"))
            yield from (f"{module}.py" for module in re.findall(r"'(\w+)\.\w+'", classes))

    def _settings(self, name: str) -> dict[str, object]:
        with suppress(EmbcliError):
            return self._folder.read_settings(name)
        return {}
