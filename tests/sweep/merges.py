"""Merge adapters into a small model, and compare its outputs with those of the live peft model."""

import warnings

import peft
import torch

import embcli
from tests.sweep.edits import WORDS, Outcome, _load
from tests.sweep.small_models import outputs, tokens


def _layers(model):
    return {"target_modules": "all-linear", "bias": "all"}


def _path_of(model, module):
    return next(path for path, each in model.named_modules() if each is module)


def _table(model):
    return {"target_modules": [_path_of(model, model.get_input_embeddings())]}


def _head(model):
    return {"target_modules": [_path_of(model, model.get_output_embeddings())]}


def _tokens(model):
    ids = [tokens().index(word) for word in WORDS[:4]]
    return {"target_modules": "all-linear", "trainable_token_indices": ids}


# The settings of each adapter, for a given model.
MERGES = {
    "merge layers": _layers,
    "merge table": _table,
    "merge head": _head,
    "merge tokens": _tokens,
}


def try_merges(name, source, scratch, wanted=MERGES):
    """The outcome of each merge whose adapter peft can make and run."""
    ids, outcomes = [tokens().index(word) for word in WORDS], {}
    for merge in filter(wanted.__contains__, MERGES):
        try:
            model = _load(name, source)
            problems = model.loading_problems
            expected = outputs(_adapted(model, MERGES[merge](model), scratch / merge), ids)
        except Exception:  # noqa: BLE001 - there is nothing to compare with
            continue
        out = scratch / f"{merge} done"
        try:
            embcli.edit(scratch / merge, out)
        except embcli.EmbcliError as error:
            outcomes[merge] = Outcome("refused", error.cause.replace(str(scratch), ""))
            continue
        difference = _difference(name, out, ids, expected, problems)
        outcomes[merge] = Outcome("different", difference) if difference else Outcome("equal")
    return outcomes


def _adapted(model, settings, folder):
    torch.manual_seed(0)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        adapted = peft.get_peft_model(model, peft.LoraConfig(r=2, **settings)).eval()
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter += 0.03 * torch.randn_like(parameter)
        adapted.save_pretrained(folder)
    return adapted.get_base_model()


def _difference(name, out, ids, expected, known_problems):
    try:
        model = _load(name, out)
        found = outputs(model, ids)
    except Exception as error:  # noqa: BLE001 - it is reported
        return f"the result does not load or run: {error!r}"
    if problems := model.loading_problems - known_problems:
        return f"loading it reports {sorted(problems)}"
    for key, values in expected.items():
        margin = 1e-3 * values.float().nan_to_num(0, 0, 0).abs().max() if values.numel() else 0
        if not torch.allclose(found[key].float(), values.float(), 0, margin, equal_nan=True):
            return f"{key} differs"
    return None
