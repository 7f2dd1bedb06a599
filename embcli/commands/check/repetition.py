"""Ask a causal language model to repeat tokens. It can hardly say one that it never learned.

The test is from Land and Bartolo, "Fishing for Magikarp". A token goes into each prompt by its ID,
since text might split in another way. Its score is the best probability that any prompt gives it.
"""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from embcli.core.dtypes import Ids
from embcli.core.notices import progress

CAN_SAY = 0.01  # the probability from which a token counts as repeated

# Each {} is the token, which the model should predict next. The first prompt is short and most
# trained tokens pass it, so the longer ones run only on the rest. No prompt is only the token
# repeated, because a model then echoes even a token that it never learned.
_PROMPTS = (
    " red{}, blue{}, red{}, blue{}, red",
    "1.{}\n2.{}\n3.{}\n4.",
    'Copy the text exactly.\nText: "river"\nCopy: "river"\nText: "{}"\nCopy: "{}"\n'
    'Text: "{}"\nCopy: "',
)
_BATCH_TOKENS = 1024

Encode = Callable[[Sequence[str]], list[list[int]]]


@torch.no_grad()
def best_probabilities(
    model: Any, encode: Encode, start_ids: Sequence[int], ids: Ids
) -> NDArray[np.float64]:
    """`encode` adds no special tokens. Every prompt begins with `start_ids`."""
    best = np.zeros(len(ids))
    with progress("asking the model", len(ids) * len(_PROMPTS), "prompts") as advance:
        for prompt in _PROMPTS:
            first, *rest = encode(prompt.split("{}"))
            pattern = np.array([*start_ids, *first, *(row for part in rest for row in (-1, *part))])
            doubtful = np.flatnonzero(best < CAN_SAY)
            advance(len(ids) - len(doubtful))
            size = max(1, _BATCH_TOKENS // len(pattern))
            for start in range(0, len(doubtful), size):
                places = doubtful[start : start + size]
                best[places] = np.maximum(
                    best[places], _next_token_probabilities(model, pattern, ids[places])
                )
                advance(len(places))
    return best


def _next_token_probabilities(model: Any, pattern: Ids, ids: Ids) -> NDArray[np.float64]:
    """The probability of each token after its prompt: `pattern`, with the token in place of -1."""
    device = model.get_input_embeddings().weight.device
    prompts = torch.from_numpy(np.where(pattern < 0, ids[:, None], pattern)).to(device)
    # Logits for every position would cost more than the rest of the model.
    takes_last = "logits_to_keep" in inspect.signature(model.forward).parameters
    logits = model(
        input_ids=prompts,
        attention_mask=torch.ones_like(prompts),
        use_cache=False,
        **({"logits_to_keep": 1} if takes_last else {}),
    ).logits[:, -1]
    probabilities = logits.float().softmax(dim=-1).cpu().numpy()
    found: NDArray[np.float64] = probabilities[np.arange(len(ids)), ids].astype(np.float64)
    return found
