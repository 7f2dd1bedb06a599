"""Follow one word through a pretrained model.

The table gives `bank` one row, whether the sentence is about a river or about money. The embedding
block may add the word's position. Then each layer of attention mixes in the words around it, and
the two banks drift apart. That is the difference between a static and a contextual embedding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import nn

from embcli.commands.context.occurrences import Tokenized
from embcli.core.dtypes import Values
from embcli.core.errors import EmbcliError
from embcli.nn import pretrained
from embcli.nn.devices import to_numpy

# Parts of a model that no hidden state passes through, so their weights may be absent.
_UNUSED_PARTS = ("pooler", "sequence_summary")


def load_text_model(transformers: Any, name: str, location: str, commit: str | None) -> nn.Module:
    """Load a model without running any of its repository's code, and return its text part."""
    model, absent = pretrained.load(transformers, transformers.AutoModel, name, location, commit)
    with pretrained.explained(transformers, f"transformers cannot load {name}"):
        reader = text_part(model, name)
    used = {id(weight) for weight in reader.parameters()}
    missing = [
        key
        for key, weight in model.named_parameters(remove_duplicate=False)
        if key in absent and id(weight) in used and not any(part in key for part in _UNUSED_PARTS)
    ]
    pretrained.refuse_missing_weights(name, missing)
    return reader


def text_part(model: Any, name: str) -> nn.Module:
    """The part of a model that reads text: all of it, its text tower or its encoder."""
    reader: nn.Module = getattr(model, "text_model", model)
    if model.config.is_encoder_decoder:
        reader = model.get_encoder()
    if getattr(reader, "main_input_name", "input_ids") != "input_ids":
        raise EmbcliError(f"{name} does not take text as its input", "Name a language model.")
    return reader


@torch.no_grad()
def follow(transformers: Any, model: Any, sentences: Sequence[Tokenized]) -> Values:
    """The cosines between the occurrences at each step: steps x sentences x sentences."""
    device = next(model.parameters()).device
    by_sentence = []
    for number, (ids, places) in enumerate(sentences, 1):
        # One sentence at a time, so that no padding is needed.
        given = torch.tensor([ids], device=device)
        failure = f"the model cannot run on sentence {number}"
        with pretrained.explained(transformers, failure), pretrained.evaluating(model):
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
