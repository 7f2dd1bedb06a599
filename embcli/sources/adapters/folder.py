"""The files of an adapted model: the adapter's own, and its base's settings."""

import re
from collections.abc import Collection
from functools import cached_property

from embcli.core.errors import EmbcliError
from embcli.sources.folders import Folder
from embcli.sources.models.model_vocab import has_vocabulary
from embcli.storage.blob import Blob

_TOKENIZER_FILES = r"tokenizer.*|special_tokens_map\.json|added_tokens\.json|chat_template\..*"


class AdapterFolder(Folder):
    """The adapter's files, and those of the base's settings that the adapter does not replace."""

    def __init__(self, own: Folder, base: Folder | None) -> None:
        self.name, self.own, self.base = own.name, own, base

    @cached_property
    def names(self) -> Collection[str]:
        inherited = filter(self._inherits, self.base.names if self.base else ())
        return sorted({*self.own.names, *inherited})

    @property
    def subfolder_names(self) -> Collection[str]:
        return self.own.subfolder_names

    @property
    def own_name(self) -> str:
        return self.own.own_name

    @property
    def has_listing(self) -> bool:
        return self.own.has_listing

    @property
    def doubts(self) -> Collection[str]:
        return [*self.own.doubts, *(self.base.doubts if self.base else ())]

    def subfolder(self, name: str) -> Folder:
        return self.own.subfolder(name)

    def parent(self) -> Folder | None:
        return self.own.parent()

    def has(self, name: str) -> bool:
        return self._holding(name).has(name)

    def is_available_offline(self, name: str) -> bool:
        return self._holding(name).is_available_offline(name)

    def can_read(self, name: str) -> bool:
        return self._holding(name).can_read(name)

    def _open(self, name: str) -> Blob:
        return self._holding(name).open(name)

    def open_whole(self, name: str) -> Blob:
        return self._holding(name).open_whole(name)

    def path_of(self, name: str) -> str:
        return self._holding(name).path_of(name)

    def for_transformers(self) -> tuple[str, str | None]:
        # transformers would load whichever base the adapter names, unchecked and over the network.
        raise EmbcliError(
            f"{self.name} is an adapter, and embcli runs only whole models",
            "Merge it with peft's merge_and_unload(), save that model, and name its folder.",
        )

    def _holding(self, name: str) -> Folder:
        return self.base if self.base and self._inherits(name) else self.own

    def _inherits(self, name: str) -> bool:
        is_of_tokenizer = re.fullmatch(_TOKENIZER_FILES, name) and not has_vocabulary(self.own)
        if not self.base or not (name == "generation_config.json" or is_of_tokenizer):
            return False
        return not self.own.has(name) and self.base.has(name)
