"""An adapter's tensors, grouped by the module of the model that they belong to.

A key is `base_model.model.`, a module's path and a suffix. peft wraps the modules that it adapts,
and the wrappers' names show in the keys: `lm_head.base_layer.weight`.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from embcli.core.contents import StoredTensor
from embcli.sources.adapters.settings import AdapterSettings

_PREFIX = "base_model.model."
_WRAPPERS = frozenset({"base_layer", "token_adapter", "modules_to_save", "original_module"})
_KNOWN_KINDS = ("LORA", "TRAINABLE_TOKENS")
# Each suffix that embcli can apply, and its name in `Layer.changes`.
_CHANGES = {
    "lora_embedding_A": "table_a",
    "lora_embedding_B": "table_b",
    "lora_A.weight": "linear_a",
    "lora_B.weight": "linear_b",
    "lora_B.bias": "linear_bias",
    "lora_magnitude_vector": "magnitude",
    "lora_magnitude_vector.weight": "magnitude",
    "trainable_tokens_delta": "tokens",
}


@dataclass(eq=False)
class AdaptedLayer:
    path: str
    # By parameter name: the model's own values, saved along with the adapter.
    saved: dict[str, StoredTensor] = field(default_factory=dict)
    # By parameter name: the adapter's private copy, from `modules_to_save`.
    copies: dict[str, StoredTensor] = field(default_factory=dict)
    changes: dict[str, StoredTensor] = field(default_factory=dict)
    has_token_wrapper: bool = False
    unknown_key: str | None = None  # a tensor of this module that embcli cannot apply

    @property
    def has_lora(self) -> bool:
        return bool(self.changes.keys() - {"tokens"})

    @property
    def affects_weight(self) -> bool:
        return bool(self.changes or self.unknown_key or "weight" in self.saved | self.copies)


def layers_of(
    tensors: Mapping[str, StoredTensor], settings: AdapterSettings, is_module: Callable[[str], bool]
) -> dict[str, AdaptedLayer]:
    """`is_module` says whether a path is known to be a module with a weight."""
    layers: dict[str, AdaptedLayer] = {}
    is_known_kind = settings.kind in _KNOWN_KINDS

    def layer(path: str) -> AdaptedLayer:
        return layers.setdefault(path, AdaptedLayer(path))

    for key, tensor in tensors.items():
        parts = key.removeprefix(_PREFIX).split(".")
        wrappers = _WRAPPERS.intersection(parts)
        name = ".".join(part for part in parts if part not in _WRAPPERS)
        path, _, parameter = name.rpartition(".")
        suffix = next((suffix for suffix in _CHANGES if name.endswith(f".{suffix}")), None)
        is_plain = parameter in ("weight", "bias") and "lora_" not in name
        is_whole = "modules_to_save" in wrappers or settings.trains_whole(path)
        if suffix and (is_known_kind or _CHANGES[suffix] == "tokens"):
            layer(name.removesuffix(f".{suffix}")).changes[_CHANGES[suffix]] = tensor
        elif not (is_plain and (is_known_kind or is_whole or wrappers or is_module(path))) and (
            owner := _owner(path, is_module)
        ):
            layer(owner).unknown_key = key
        else:
            is_copy = is_whole and "original_module" not in wrappers
            (layer(path).copies if is_copy else layer(path).saved)[parameter] = tensor
            layer(path).has_token_wrapper |= "token_adapter" in wrappers
    return layers


def _owner(path: str, is_module: Callable[[str], bool]) -> str | None:
    """The innermost module that a path lies in."""
    while path and not is_module(path):
        path = path.rpartition(".")[0]
    return path or None
