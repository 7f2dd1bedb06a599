"""Run a loaded model on documents: a causal model for its loss, and an encoder for its vectors."""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch.nn import functional

from embcli.commands.diff.pipeline import Pipeline, Step
from embcli.core.dtypes import Ids, Values
from embcli.core.notices import progress
from embcli.nn.devices import to_numpy

_BATCH_TOKENS, _BATCH_LOGITS = 2048, 1 << 25


def losses(model: Any, windows: Sequence[Ids], rows: int, name: str) -> Values:
    """For each window, the sum in nats over all its tokens but the first."""

    def run(ids: torch.Tensor) -> torch.Tensor:
        logits = model(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False).logits
        each = zip(logits[:, :-1], ids[:, 1:], strict=True)
        return torch.stack([functional.cross_entropy(*pair, reduction="sum") for pair in each])

    return _in_batches(model, windows, run, min(_BATCH_TOKENS, _BATCH_LOGITS // rows), name)


def vectors(
    model: Any, documents: Sequence[Ids], pipeline: Pipeline, skipped: int, name: str
) -> Values:
    """`skipped` is how many tokens, at the start, are not pooled."""

    def run(ids: torch.Tensor) -> torch.Tensor:
        states = model(input_ids=ids, attention_mask=torch.ones_like(ids))[0]
        pooled = torch.cat([_pooled(states, way, skipped) for way in pipeline.pooling], dim=1)
        for step in pipeline.steps:
            pooled = _after(step, pooled)
        return pooled[:, : pipeline.width]

    return _in_batches(model, documents, run, _BATCH_TOKENS, name)


@torch.no_grad()
def _in_batches(
    model: Any,
    inputs: Sequence[Ids],
    run: Callable[[torch.Tensor], torch.Tensor],
    batch_tokens: int,
    name: str,
) -> Values:
    """A batch holds inputs of one length. With no padding, no model's way to mask it matters."""
    order = sorted(range(len(inputs)), key=lambda place: -len(inputs[place]))
    device, outputs = next(model.parameters()).device, []
    with progress(f"running {name}", sum(map(len, inputs)), "tokens") as advance:
        for length, group in groupby((inputs[place] for place in order), key=len):
            same_length = torch.from_numpy(np.stack(list(group)))
            for batch in same_length.split(max(1, batch_tokens // max(length, 1))):
                outputs.append(to_numpy(run(batch.to(device))))
                advance(batch.numel())
    return np.asarray(np.concatenate(outputs)[np.argsort(order)])


def _pooled(states: torch.Tensor, way: str, skipped: int) -> torch.Tensor:
    kept = states[:, min(skipped, states.shape[1] - 1) :]
    if way in ("cls", "lasttoken"):
        return kept[:, 0 if way == "cls" else -1]
    if way == "max":
        return kept.amax(dim=1)
    if way == "weightedmean":
        weights = torch.arange(1, states.shape[1] + 1).to(states)[-kept.shape[1] :, None]
        return (kept * weights).sum(dim=1) / weights.sum()
    return kept.mean(dim=1) * (1 if way == "mean" else float(kept.shape[1] ** 0.5))


def _after(step: Step, pooled: torch.Tensor) -> torch.Tensor:
    if step.kind == "Normalize":
        return functional.normalize(pooled)
    weights = {key: torch.tensor(value).to(pooled) for key, value in step.weights.items()}
    weight, bias = weights["weight"], weights.get("bias")
    if step.kind == "LayerNorm":
        return functional.layer_norm(pooled, pooled.shape[1:], weight, bias)
    activated: torch.Tensor = getattr(torch.nn, step.activation)()(
        functional.linear(pooled, weight, bias)
    )
    return activated
