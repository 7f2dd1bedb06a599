"""A live `nn.Module` as a source: one embedding layer, or a whole model."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from embcli.core.contents import Contents, Padding, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.sources.memory.arrays import of_tensor
from embcli.sources.models import model_config
from embcli.sources.models.roles import rule_for

_LAYERS = (nn.Embedding, nn.EmbeddingBag)


def read_module(module: nn.Module, name: str) -> Contents:
    if hasattr(module, "peft_config"):
        raise EmbcliError(
            f"{name} has a PEFT adapter, so its stored weights are not the ones that it uses",
            "Pass the result of .merge_and_unload(), or the folder from .save_pretrained().",
        )
    layers = {
        f"{path}.weight".removeprefix("."): layer
        for path, layer in module.named_modules(remove_duplicate=False)
        if isinstance(layer, _LAYERS)
    }
    config = _config(module)
    # A layer's weight may be computed from other tensors, as under weight normalisation.
    weights = module.state_dict() | {path: layer.weight for path, layer in layers.items()}
    tensors = _describe(weights, name)
    if not tensors:
        raise EmbcliError(f"{name} has no weights", "Pass an nn.Embedding, or a model with one.")
    for path, layer in layers.items():
        # Some of transformers' models pad with an ID that only their configuration names.
        if layer.padding_idx is not None or not config:
            padding = Padding(layer.padding_idx, "the layer's padding_idx")
            tensors[path] = replace(tensors[path], padding=padding)
    padding_id = model_config.token_id(config, "pad_token_id")
    return Contents(
        "memory",
        tensors,
        token_tensor=_token_table(module, layers),
        padding=None if padding_id is None else Padding(padding_id, "the model's configuration"),
        config=config,
    )


def _describe(weights: dict[str, Any], name: str) -> dict[str, StoredTensor]:
    if any(map(nn.parameter.is_lazy, weights.values())):
        raise EmbcliError(f"{name} has lazy layers that have no weights yet", "Run it once first.")
    return {
        path: of_tensor(weight, f"{path} in {name}")
        for path, weight in weights.items()
        if isinstance(weight, torch.Tensor)
    }


def _config(module: Any) -> dict[str, Any]:
    if not hasattr(getattr(module, "config", None), "to_dict"):
        return {}
    # What save_pretrained would write. The live class says more than the saved name it came from.
    return {**module.config.to_dict(), "architectures": [type(module).__name__]}


def _token_table(module: Any, layers: dict[str, Any]) -> str | None:
    """The model's own answer, or its only embedding layer. None leaves it to the tensors' names."""
    try:
        wanted = module.get_input_embeddings()
    except (AttributeError, NotImplementedError):
        rules = [rule_for(path) for path in layers]
        is_plain = len(rules) == 1 and (rules[0] is None or rules[0].role in ("token", "other"))
        return next(iter(layers)) if is_plain else None
    return next((path for path, layer in layers.items() if layer is wanted), None)
