"""A live `nn.Module` as a source: one embedding layer, or a whole model."""

from dataclasses import replace
from typing import Any

import torch
from torch import nn

from embcli.core.contents import Contents, Padding, StoredTensor
from embcli.core.errors import EmbcliError
from embcli.formats.torch.lookups import lookups_in, parse_script, with_arguments
from embcli.sources.memory.arrays import of_tensor
from embcli.sources.models import model_config
from embcli.sources.models.roles import rule_for
from embcli.sources.schemes import with_decoded_weights

_LAYERS = (nn.Embedding, nn.EmbeddingBag)
_Named = list[tuple[str, nn.Module]]


def read_module(module: nn.Module, name: str) -> Contents:
    if any(map(_is_from_peft, module.modules())):
        return _read_adapted(module, name)
    modules = list(module.named_modules(remove_duplicate=False))
    return _read(module, modules, module.state_dict(), name)


def _is_from_peft(module: nn.Module) -> bool:
    return any(kind.__module__.startswith("peft.") for kind in type(module).__mro__)


def _read_adapted(module: nn.Module, name: str) -> Contents:
    from embcli.sources.memory import peft_model

    model = peft_model.base_model(module)
    modules = list(peft_model.modules_in_use(model))
    contents = _read(model, modules, peft_model.unadapted_weights(model), name)
    tensors = {
        path: replace(tensor, padding=old.padding, layer=old.layer)
        if (old := contents.tensors.get(path))
        else tensor
        for path, tensor in peft_model.adapted(model, contents.tensors, name).items()
    }
    is_untied = contents.config and peft_model.unties_head(model)
    config = {**contents.config, "tie_word_embeddings": False} if is_untied else contents.config
    return replace(contents, tensors=tensors, config=config)


def _read(module: nn.Module, modules: _Named, state: dict[str, Any], name: str) -> Contents:
    layers = {_weight_name(path): layer for path, layer in modules if isinstance(layer, _LAYERS)}
    arguments = {path: vars(layer) for path, layer in layers.items()} | _script_lookups(
        modules, name
    )
    config = _config(module)
    # A layer's weight may be computed from other tensors, as under weight normalisation.
    # A quantised layer may have none, only codes and scales.
    weights = state | {path: getattr(layer, "weight", None) for path, layer in layers.items()}
    described = Contents("memory", _describe(weights, name), config=config)
    tensors = dict(with_decoded_weights(described).tensors)
    if not tensors:
        raise EmbcliError(f"{name} has no weights", "Pass an nn.Embedding, or a model with one.")
    looked_up = [path for path in arguments if path in tensors]
    for path in looked_up:
        tensors[path] = with_arguments(tensors[path], arguments[path], "the layer's padding_idx")
        # Some of transformers' models pad with an ID that only their configuration names.
        if config and arguments[path].get("padding_idx") is None:
            tensors[path] = replace(tensors[path], padding=None)
    padding_id = model_config.token_id(config, "pad_token_id")
    return Contents(
        "memory",
        tensors,
        token_tensor=_token_table(module, modules, looked_up),
        padding=None if padding_id is None else Padding(padding_id, "the model's configuration"),
        config=config,
    )


def _script_lookups(modules: _Named, name: str) -> dict[str, Any]:
    """A TorchScript module is no `nn.Embedding`, and only its code says what it looks up."""
    found: dict[str, Any] = {}
    for path, module in modules:
        if isinstance(module, torch.jit.ScriptModule) and (code := getattr(module, "code", None)):
            lookups = lookups_in(parse_script(code, name), {})
            found |= {f"{path}.{weight}".lstrip("."): each for weight, each in lookups.items()}
    return found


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


def _token_table(module: Any, modules: _Named, layers: list[str]) -> str | None:
    """The weight of `get_input_embeddings()`, or of the only embedding layer. None if unclear."""
    try:
        wanted = module.get_input_embeddings()
    except (AttributeError, NotImplementedError):
        rules = [rule_for(path) for path in layers]
        is_plain = len(rules) == 1 and (rules[0] is None or rules[0].role in ("token", "other"))
        return layers[0] if is_plain else None
    names = (_weight_name(path) for path, each in modules if each is wanted)
    return next((name for name in names if name in layers), None)


def _weight_name(path: str) -> str:
    return f"{path}.weight".removeprefix(".")
