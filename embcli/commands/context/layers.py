"""Follow one word through a pretrained model.

The table gives `bank` one row, whether the sentence is about a river or about money. The embedding
block may add the word's position. Then each layer of attention mixes in the words around it, and
the two banks drift apart. That is the difference between a static and a contextual embedding.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from embcli.commands.context.occurrences import Tokenized
from embcli.core.dtypes import Values
from embcli.nn import pretrained
from embcli.nn.devices import to_numpy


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
