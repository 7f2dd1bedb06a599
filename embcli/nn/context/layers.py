"""Follow one word through a pretrained model.

The table gives `bank` one row, whether the sentence is about a river or about money. The embedding
block may add the word's position. Then each layer of attention mixes in the words around it, and
the two banks drift apart. That is the difference between a static and a contextual embedding.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.core.escapes import visible
from embcli.core.wording import byte_size, counted, listed
from embcli.nn.context.occurrences import Tokenized
from embcli.nn.devices import memory_bytes, to_numpy

# Parts of a model that no hidden state passes through, so their weights may be absent.
_UNUSED_PARTS = ("pooler", "sequence_summary")
# Fix the attention too: a configuration could otherwise name a kernel to download and run.
_OWN_CODE_ONLY = {"trust_remote_code": False, "attn_implementation": "eager"}


def load_text_model(transformers: Any, name: str, location: str, commit: str | None) -> nn.Module:
    """Load a model without running any of its repository's code, and return its text part."""
    with _explained(transformers, f"transformers cannot load {name}"):
        config = _from_pretrained(transformers.AutoConfig, location, commit, **_OWN_CODE_ONLY)
        _check_memory(transformers, name, config)
        model, loading = _from_pretrained(
            transformers.AutoModel,
            location,
            commit,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
            **_OWN_CODE_ONLY,
        )
        reader = text_part(model, name)
    # transformers fills a missing weight with random numbers, and the cosines would look plausible.
    used = {id(weight) for weight in reader.parameters()}
    missing = [
        key
        for key, weight in model.named_parameters(remove_duplicate=False)
        if key in loading["missing_keys"]
        and id(weight) in used
        and not any(part in key for part in _UNUSED_PARTS)
    ]
    if missing:
        raise EmbcliError(
            f"{name} lacks {counted(len(missing), 'weight')} of its model: {listed(missing, 2)}",
            "Name a complete model, with the config.json that belongs to it.",
        )
    return reader


def text_part(model: Any, name: str) -> nn.Module:
    """The part of a model that reads text: all of it, its text tower or its encoder."""
    reader: nn.Module = getattr(model, "text_model", model)
    if model.config.is_encoder_decoder:
        reader = model.get_encoder()
    if getattr(reader, "main_input_name", "input_ids") != "input_ids":
        raise EmbcliError(f"{name} does not take text as its input", "Name a language model.")
    return reader


def _check_memory(transformers: Any, name: str, config: Any) -> None:
    """Runs before any weight is fetched. On the meta device a model has shapes but no values."""
    with torch.device("meta"):
        outline = transformers.AutoModel.from_config(config, **_OWN_CODE_ONLY)
    needed, memory = 4 * sum(weight.numel() for weight in outline.parameters()), memory_bytes()
    if memory and needed > memory:
        raise EmbcliError(
            f"{name} takes {byte_size(needed)} in float32, "
            f"and this machine has {byte_size(memory)} of memory",
            "Name a smaller model. Other commands read only its table.",
        )


def _from_pretrained(kind: Any, location: str, commit: str | None, **options: Any) -> Any:
    try:
        return kind.from_pretrained(location, revision=commit, local_files_only=True, **options)
    except OSError:
        if commit is None:
            raise
        return kind.from_pretrained(location, revision=commit, **options)


@torch.no_grad()
def follow(transformers: Any, model: Any, sentences: Sequence[Tokenized]) -> Values:
    """The cosines between the occurrences at each step: steps x sentences x sentences."""
    device = next(model.parameters()).device
    by_sentence = []
    for number, (ids, places) in enumerate(sentences, 1):
        # One sentence at a time, so that no padding is needed.
        given = torch.tensor([ids], device=device)
        with _explained(transformers, f"the model cannot run on sentence {number}"), _eval(model):
            # The first hidden state already includes positions, so read the table itself.
            rows = model.get_input_embeddings().weight[given]
            states = model(
                input_ids=given, attention_mask=torch.ones_like(given), output_hidden_states=True
            ).hidden_states
            if any(state.shape[:2] != given.shape for state in states):
                raise ValueError("its layers do not keep one vector for each token")
        by_sentence.append([to_numpy(step[0, places].mean(dim=0)) for step in (rows, *states)])
    return np.stack([cosines(np.stack(step)) for step in zip(*by_sentence, strict=True)])


def cosines(vectors: Values) -> Values:
    """The cosine of every pair. Equal vectors give exactly 1, and a vector of zeros gives NaN."""
    wide = vectors.astype(np.float64)
    with np.errstate(invalid="ignore", divide="ignore"):
        units: Values = wide / np.linalg.norm(wide, axis=1, keepdims=True)
    return (units @ units.T).astype(np.float32)


@contextmanager
def _eval(model: nn.Module) -> Iterator[None]:
    """Turn dropout off, then restore each module's mode: the caller may be training this model."""
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        yield
    finally:
        for module, was_training in modes:
            module.training = was_training


@contextmanager
def _explained(transformers: Any, failure: str) -> Iterator[None]:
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
            f"{failure}: {cause}", "`context` needs a whole model that transformers knows."
        ) from error
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()
