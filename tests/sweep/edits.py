"""Edit a small model in each way, and compare what transformers computes before and after."""

import copy
import json
import re
import shutil
from contextlib import suppress
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file
from tokenizers import Tokenizer

import embcli
from tests.sweep.small_models import RESERVED, ROWS, CannotBuildError, model_class, outputs, tokens

WORDS = tokens()[70:300:15]
_LOADED = ("config.json", "model.safetensors")
_RENAMES = {RESERVED[-1]: "<|renamed|>"}


class Outcome(NamedTuple):
    verdict: str  # "equal", "refused" or "different"
    detail: str = ""


def _add_tokens_without_rows(name, folder):
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_special_tokens([f"<|more_{number}|>" for number in range(7)])
    tokenizer.save(str(folder / "tokenizer.json"))
    return True


def _store_another_head(name, folder):
    """The settings still tie the head. False if the model has no tied head."""
    model, stored = _load(name, folder), load_file(folder / "model.safetensors")
    torch.manual_seed(0)
    heads = {
        f"{path}.weight": torch.randn_like(module.weight) / 10
        for path, module in model.named_modules()
        if module is model.get_output_embeddings() and f"{path}.weight" not in stored
    }
    save_file(stored | heads, folder / "model.safetensors", {"format": "pt"})
    return bool(heads) and set(heads) <= set(model.all_tied_weights_keys)


def _name_other_special_tokens(name, folder):
    """The tokenizer's padding, start and end tokens are no longer those of the configuration."""
    file = folder / "tokenizer_config.json"
    others = dict(zip(("pad_token", "bos_token", "eos_token"), RESERVED, strict=False))
    file.write_text(json.dumps(json.loads(file.read_text()) | others))
    (folder / "generation_config.json").unlink(missing_ok=True)
    return True


# Each edit's options, the damage that is first done to the model, and the findings about that.
EDITS = {
    "trim": ({"trim_to": "corpus.txt"}, None, ()),
    "add": ({"add": ["zebra"], "add_special": ["<|new|>"], "multiple_of": 8}, None, ()),
    "rename": ({"rename": _RENAMES}, None, ()),
    "fix rows": ({"fix": True}, _add_tokens_without_rows, ["tokens-beyond-table"]),
    "fix tie": ({"fix": True}, _store_another_head, ["tie-mismatch"]),
    "fix IDs": (
        {"fix": True},
        _name_other_special_tokens,
        ["config-mismatch", "special-token-mismatch"],
    ),
}


def try_edits(name, source, scratch, edits=EDITS):
    """The outcome of each edit that applies to the model in the folder `source`."""
    (scratch / "corpus.txt").write_text(" ".join(WORDS))
    sound, outcomes = _Behaviour.of_source(name, source), {}
    for edit in edits:
        options, damage, faults = EDITS[edit]
        folder, before = source, sound
        if damage is _store_another_head and not sound.has_head:
            continue
        if damage:
            folder = shutil.copytree(source, scratch / f"before {edit}")
            if not damage(name, folder):
                continue
            if damage is _store_another_head:
                before = _Behaviour.of_source(name, folder)
            if damage is _name_other_special_tokens:
                before = sound.on_words_only()
        if "trim_to" in options:
            options = {"trim_to": scratch / options["trim_to"]}
        outcomes[edit] = _outcome(name, folder, scratch / edit, options, before, faults)
    return outcomes


def _outcome(name, source, out, options, before, faults):
    try:
        result = embcli.edit(source, out, **options)
    except embcli.EmbcliError as error:
        if out.exists():
            return Outcome("different", "it was refused, and yet written")
        return Outcome("refused", error.cause.replace(str(source), "MODEL"))
    left = [each.message for each in result.left if each.code in faults]
    try:
        difference = before.difference_from(name, out, all_have_rows=not left)
    except Exception as error:  # noqa: BLE001 - it is reported
        difference = f"the result does not load or run: {error!r}"
    if difference:
        return Outcome("different", difference)
    return Outcome("refused", left[0]) if left else Outcome("equal")


def _load(name, folder):
    model, problems = model_class(name).from_pretrained(folder, output_loading_info=True)
    model.loading_problems = {str(each) for found in problems.values() for each in found}
    return model.eval()


class _Behaviour:
    """What the source computes for some texts. One holds each token that its settings name."""

    def __init__(self, name, folder):
        model = _load(name, folder)
        self._folder, self._problems = folder, model.loading_problems
        self.has_head = model.get_output_embeddings() is not None
        self._named = dict(_named_ids(model))
        words = [tokens().index(word) for word in WORDS]
        self._runs = [(words, outputs(model, words))]
        special = sorted({*range(4), *self._named.values()})[-len(words) + 4 :]
        mixed = [*words[:3], *special, *words[3 + len(special) :]]
        with suppress(Exception):  # An image's token, say, needs an image.
            self._runs.append((mixed, outputs(model, mixed)))

    @classmethod
    def of_source(cls, name, folder):
        try:
            return cls(name, folder)
        except CannotBuildError:
            raise
        except Exception as error:
            raise CannotBuildError(f"loading: {error!r}") from error

    def on_words_only(self):
        """For an edit that is meant to change which tokens are special."""
        other = copy.copy(self)
        other._named, other._runs = {}, self._runs[:1]
        return other

    def difference_from(self, name, out, all_have_rows):
        vocab = Tokenizer.from_file(str(out / "tokenizer.json")).get_vocab()
        names = (token if token in vocab else _RENAMES.get(token) for token in tokens())
        new_id = {old: vocab[token] for old, token in enumerate(names) if token in vocab}
        is_renumbered = any(old != new for old, new in new_id.items()) or len(vocab) > ROWS
        if not is_renumbered and all(_same_contents(self._folder / n, out / n) for n in _LOADED):
            return None  # Loading takes most of the sweep's time.
        model = _load(name, out)
        if problems := model.loading_problems - self._problems:
            return f"loading it reports {sorted(problems)}"
        named = dict(_named_ids(model))
        for key, old_id in self._named.items():
            if named.get(key) != new_id.get(old_id):
                return f"{key} is {named.get(key)}, and its token has the ID {new_id.get(old_id)}"
        for ids, expected in self._runs:
            found = outputs(model, [new_id[each] for each in ids])
            if difference := _first_difference(expected, found, new_id):
                return difference
        if all_have_rows and len(vocab) > ROWS:  # The new tokens go in, and can come out.
            ids, expected = self._runs[0]
            found = outputs(model, [*ids[:4], len(vocab) - 1, *ids[5:]])
            for key, old in expected.items():
                if old.shape[-1:] == (ROWS,) and found[key].shape[-1] < len(vocab):
                    return f"{key} has no value for the new tokens"
        return None


def _same_contents(first, second):
    if first.suffix != ".safetensors":
        return first.read_bytes() == second.read_bytes()
    old, new = load_file(first), load_file(second)
    return old.keys() == new.keys() and all(torch.equal(old[name], new[name]) for name in old)


def _named_ids(model):
    def walk(path, value):
        if isinstance(value, dict):
            for key, each in value.items():
                yield from walk(f"{path}.{key}", each)
        elif re.search(r"token_(id|index)$", path) and type(value) is int and 0 <= value < ROWS:
            yield path, value

    text = model.config.get_text_config(decoder=True).to_dict()
    top = {key: each for key, each in model.config.to_dict().items() if not isinstance(each, dict)}
    yield from walk("text", {key: each for key, each in text.items() if not isinstance(each, dict)})
    yield from walk("config", top)


def _first_difference(expected, found, new_id):
    for name, old in expected.items():
        new = found[name]
        for axis in range(old.ndim):
            if old.shape[axis] == ROWS and new_id:
                old = old.index_select(axis, torch.tensor(list(new_id)))
                new = new.index_select(axis, torch.tensor(list(new_id.values())))
        if old.shape != new.shape:
            return f"{name} has the shape {list(new.shape)}, not {list(old.shape)}"
        scale = float(old.float().nan_to_num(0, 0, 0).abs().max()) if old.numel() else 0
        if not torch.allclose(old.float(), new.float(), 0, 1e-5 * scale, equal_nan=True):
            return f"{name} differs by {float((old.float() - new.float()).abs().max()):.3g}"
    return None
