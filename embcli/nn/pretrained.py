"""Load and run a whole transformers model, without running any of its repository's code."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import nn

from embcli.core.contents import Contents
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.table import Table
from embcli.core.wording import byte_size, counted, listed
from embcli.nn.devices import memory_bytes, to_numpy

# Fix the attention too: a configuration could otherwise name a kernel to download and run.
_OWN_CODE_ONLY = {"trust_remote_code": False, "attn_implementation": "eager"}
# Parts of a model that no hidden state passes through, so their weights may be absent.
_UNUSED_PARTS = ("pooler", "sequence_summary")
_COMPARED_ROWS = 1024

# A name and a revision for transformers to read, or the tensors that an adapter and its base make.
Weights = tuple[str, str | None] | Contents


def load_causal_model(transformers: Any, name: str, weights: Weights) -> Any:
    model, missing = _load(transformers, transformers.AutoModelForCausalLM, name, weights)
    _refuse_missing_weights(name, sorted(missing))
    return model


def load_text_model(transformers: Any, name: str, weights: Weights) -> nn.Module:
    """The part of a model that reads text, without any head."""
    model, absent = _load(transformers, transformers.AutoModel, name, weights)
    with explained(transformers, f"transformers cannot load {name}"):
        reader = text_part(model, name)
    used = {id(weight) for weight in reader.parameters()}
    missing = [
        key
        for key, weight in model.named_parameters(remove_duplicate=False)
        if key in absent and id(weight) in used and not any(part in key for part in _UNUSED_PARTS)
    ]
    _refuse_missing_weights(name, missing)
    return reader


def text_part(model: Any, name: str) -> nn.Module:
    """The part of a model that reads text: all of it, its text tower or its encoder."""
    reader: nn.Module = getattr(model, "text_model", model)
    # An encoder that was saved without its decoder is still loaded into the whole model.
    if model.config.is_encoder_decoder or (hasattr(model, "encoder") and hasattr(model, "decoder")):
        reader = model.get_encoder()
    if getattr(reader, "main_input_name", "input_ids") != "input_ids":
        raise EmbcliError(f"{name} does not take text as its input", "Name a language model.")
    return reader


def require_table(model: Any, table: Table, otherwise: str) -> None:
    """transformers chooses a folder's weights itself, even if the user named another file."""
    loaded = model.get_input_embeddings().weight.detach()
    ids = np.unique(np.linspace(0, table.rows - 1, _COMPARED_ROWS).astype(np.int64))
    # The tolerance allows for a cast to bfloat16 by the `dtype` option.
    if loaded.shape != table.shape or not np.allclose(
        to_numpy(loaded[ids.tolist()]), table.stored.rows(ids), 0.01, 1e-6, equal_nan=True
    ):
        raise EmbcliError(
            f"transformers loads other weights from the folder of {table.origin.source}",
            f"Put the weights to run in a folder of their own, or {otherwise}.",
        )


def _load(transformers: Any, kind: Any, name: str, weights: Weights) -> tuple[Any, set[str]]:
    """The model in float32, and the weights that it lacks. `kind` is an Auto class."""
    options = {"dtype": torch.float32, "output_loading_info": True, **_OWN_CODE_ONLY}
    with explained(transformers, f"transformers cannot load {name}"):
        if isinstance(weights, Contents):
            config_class = transformers.CONFIG_MAPPING[weights.config["model_type"]]
            config = config_class.from_dict(deepcopy(dict(weights.config)))
            model, loading = _model_class(kind, name, config).from_pretrained(
                None, config=config, state_dict=_state_of(weights), **options
            )
        else:
            location, commit = weights
            config = _from_pretrained(transformers.AutoConfig, location, commit, **_OWN_CODE_ONLY)
            _model_class(kind, name, config)
            model, loading = _from_pretrained(kind, location, commit, weights_only=True, **options)
    return model, set(loading["missing_keys"])


def _state_of(contents: Contents) -> dict[str, torch.Tensor]:
    return {
        key: torch.from_numpy(tensor.to_array()).float()
        for key, tensor in contents.tensors.items()
        if "float" in tensor.dtype and 0 not in tensor.shape
    }


def _refuse_missing_weights(name: str, missing: Sequence[str]) -> None:
    """transformers fills a missing weight with random numbers, and the results look plausible."""
    if missing:
        raise EmbcliError(
            f"{name} lacks {counted(len(missing), 'weight')} of its model: {listed(missing, 2)}",
            "Name a complete model, with the config.json that belongs to it.",
        )


def _model_class(kind: Any, name: str, config: Any) -> Any:
    """Refuses a model that memory cannot hold. On the meta device it has shapes but no values."""
    with torch.device("meta"):
        outline = kind.from_config(config, **_OWN_CODE_ONLY)
    needed, memory = 4 * sum(weight.numel() for weight in outline.parameters()), memory_bytes()
    if memory and needed > memory:
        raise EmbcliError(
            f"{name} takes {byte_size(needed)} in float32, "
            f"and this machine has {byte_size(memory)} of memory",
            "Name a smaller model. Other commands read only its table.",
        )
    return type(outline)


def _from_pretrained(kind: Any, location: str, commit: str | None, **options: Any) -> Any:
    try:
        return kind.from_pretrained(location, revision=commit, local_files_only=True, **options)
    except OSError:
        if commit is None:
            raise
        return kind.from_pretrained(location, revision=commit, **options)


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, then restore each module's mode: the caller may be training this model."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training


@contextmanager
def explained(transformers: Any, failure: str) -> Iterator[None]:
    """Silence transformers' logs and bars, and put its many kinds of exception in embcli's form."""
    logging = transformers.logging
    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity(logging.CRITICAL)
    logging.disable_progress_bar()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    except Exception as error:
        if isinstance(error, EmbcliError | MemoryError) or "allocate memory" in str(error):
            raise
        if "trust_remote_code" in str(error):
            raise EmbcliError(
                f"{failure}: it needs the repository's own code, which embcli never runs",
                "Name a model whose architecture is built into transformers.",
            ) from error
        cause = visible(str(error).strip().partition("\n")[0][:200]) or type(error).__name__
        raise EmbcliError(
            f"{failure}: {cause}", "Name a whole model that transformers knows."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
