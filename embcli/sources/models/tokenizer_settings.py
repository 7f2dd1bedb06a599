"""What tokenizer_config.json, special_tokens_map.json and added_tokens.json say, taken together."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from embcli.core import limits
from embcli.core.errors import damaged
from embcli.formats.tokenizer import tokenizer_families as families
from embcli.formats.tokenizer.document import FLAGS, AddedToken
from embcli.formats.tokenizer.tokenizer_families import Family
from embcli.sources.folders import Folder
from embcli.sources.models.model_config import Config

SETTINGS_FILE = "tokenizer_config.json"
# In the order in which transformers numbers those that the vocabulary lacks.
_ROLES = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")


def added_token(entry: Any, stated_id: int | None = None) -> AddedToken | None:
    """From a string or an object, as the files write them. None for anything else."""
    fields = entry if isinstance(entry, dict) else {"content": entry}
    content = fields.get("content")
    if not content or not isinstance(content, str) or re.search("[\ud800-\udfff]", content):
        return None
    flags = {key: fields[key] for key in FLAGS if isinstance(fields.get(key), bool)}
    return AddedToken(content, stated_id, **flags)


class TokenizerSettings:
    def __init__(self, folder: Folder, config: Config) -> None:
        self.folder, self._config = folder, config
        self.values = folder.read_settings(SETTINGS_FILE)
        # Newer saves keep everything in one file, and transformers then ignores the other two.
        self.is_self_contained = "added_tokens_decoder" in self.values
        if not self.is_self_contained:
            self.values |= folder.read_settings("special_tokens_map.json")

    @property
    def class_name(self) -> str | None:
        name = self.values.get("tokenizer_class") or self._config.get("tokenizer_class")
        return name.removesuffix("Fast") if isinstance(name, str) else None

    @property
    def model_type(self) -> str | None:
        name = self._config.get("model_type")
        return name if isinstance(name, str) else None

    def family(self, has_tokenizer_json: bool) -> Family | None:
        model_type = self.model_type or ""
        if has_tokenizer_json and re.fullmatch(families.AS_THEY_STAND, model_type):
            return None
        if self.class_name and model_type not in families.ALWAYS_THEIR_OWN:
            return families.BY_CLASS.get(self.class_name.removesuffix("Tokenizer"))
        return families.BY_MODEL_TYPE.get(model_type)

    def roles(self, family: Family | None) -> Mapping[str, AddedToken]:
        """The special token of each role, such as `pad`. A stated null overrides a default."""
        defaults = family.tokens if family else {}
        stated = {role: self.values.get(f"{role}_token", defaults.get(role)) for role in _ROLES}
        tokens = {role: added_token(entry) for role, entry in stated.items()}
        return {role: token._replace(special=True) for role, token in tokens.items() if token}

    @cached_property
    def extras(self) -> list[AddedToken]:
        """Special tokens with no standard role."""
        extra = self.values.get("extra_special_tokens") or self.values.get(
            "additional_special_tokens"
        )
        entries = list(extra.values()) if isinstance(extra, dict) else extra
        tokens = map(added_token, entries if isinstance(entries, list) else [])
        return [token._replace(special=True) for token in tokens if token]

    @cached_property
    def numbered(self) -> list[AddedToken]:
        """The added tokens that have a stated ID, in order."""
        name = SETTINGS_FILE if self.is_self_contained else "added_tokens.json"
        try:
            if self.is_self_contained:
                entries = self.values["added_tokens_decoder"].items()
                pairs = [(int(token_id), entry) for token_id, entry in entries]
            else:
                pairs = self._older_pairs(self.folder.read_settings(name))
            if not all(type(token_id) is int and token_id >= 0 for token_id, _ in pairs):
                raise ValueError
        except (AttributeError, ValueError):
            raise damaged(self.folder.path_of(name), "an added token has no valid ID") from None
        pairs.sort(key=lambda pair: pair[0])
        limits.TOKEN_ID.check(pairs[-1][0] if pairs else 0, self.folder.path_of(name))
        return [token for token_id, entry in pairs if (token := added_token(entry, token_id))]

    def _older_pairs(self, ids: Mapping[str, Any]) -> list[tuple[Any, Any]]:
        special = {token.content for token in (*self.roles(None).values(), *self.extras)}
        return [
            (
                ids[text],
                {"content": text, "special": text in special, "normalized": text not in special},
            )
            for text in ids
        ]
