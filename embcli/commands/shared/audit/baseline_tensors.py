"""The tensors of the baseline that a model has lost, told from names and shapes alone."""

import re
from collections import Counter
from collections.abc import Iterator

from embcli.commands.shared.audit.baseline import Comparison
from embcli.commands.shared.audit.baseline_settings import changed_keys, counts_layers, layer_of
from embcli.commands.shared.audit.findings import NO_IDS, Finding, check
from embcli.core.contents import Contents
from embcli.core.escapes import visible
from embcli.core.wording import counted, listed, shape_text
from embcli.sources.models import layouts, model_config
from embcli.sources.models.model_facts import AuditedModel
from embcli.sources.models.roles import TensorRoles, has_part


def why_tensors_cannot_be_compared(comparison: Comparison) -> str | None:
    if not (comparison.new.is_whole and comparison.old.is_whole):
        return "one is a single table"
    new, old = _contents(comparison.new), _contents(comparison.old)
    if new.config.get("quantization_config") != old.config.get("quantization_config"):
        return "they are quantised differently"
    by_torch = {"safetensors", "torch"}
    if new.format != old.format and not {new.format, old.format} <= by_torch:
        return "they are in different formats"
    if new.config.get("model_type") != old.config.get("model_type"):
        return "they are different kinds of model"
    return None


@check(
    "missing-tensors",
    "error",
    "A loader gives a missing tensor random values. Save the whole model again, unwrapped.",
    scope="baseline",
    ids_are_rows=False,
)
def missing_tensors(comparison: Comparison) -> Iterator[Finding]:
    if why_tensors_cannot_be_compared(comparison):
        return
    new, old = _contents(comparison.new), _contents(comparison.old)
    partners, theirs, ours = _partners(old, new), TensorRoles(old), TensorRoles(new)
    rows = comparison.old.tables[0].table.rows
    tables = {each.table.origin.tensor for each in comparison.old.tables}
    missing, reshaped = [], []
    for name in _needed(comparison):
        if name not in partners:
            missing.append(name)
        elif name not in tables and (why := _reshaping(theirs, ours, name, partners[name], rows)):
            reshaped.append((name, why))
    if model_config.architecture(new.config) != model_config.architecture(old.config):
        missing = _not_renamed(missing, theirs, ours, set(partners.values()))
    # A configuration that now asks for fewer layers is reported as a changed setting.
    if fewer := [
        value for key, value in changed_keys(old.config, new.config) if counts_layers(key, value)
    ]:
        layers = min(value[1] for value in fewer)
        missing = [name for name in missing if layer_of(name) < layers]
    # Layers after the last one predict further tokens, and transformers does not keep them.
    if model_config.setting(old.config, "num_nextn_predict_layers", int):
        layers = model_config.setting(old.config, "num_hidden_layers", int) or 0
        missing = [name for name in missing if layer_of(name) < layers]
    faults = [f"{visible(name)} {why}" for name, why in reshaped[:1]]
    if missing:
        tensors = counted(len(missing), "tensor")
        faults.insert(
            0, f"it lacks {tensors} of the baseline: {listed([*map(visible, missing)], 3)}"
        )
    if faults:
        details = {"missing": missing, "reshaped": [name for name, _ in reshaped]}
        yield Finding(NO_IDS, "; ".join(faults), details, len(missing) + len(reshaped))


def _contents(model: AuditedModel) -> Contents:
    return model.tables[0].table.contents


def _partners(old: Contents, new: Contents) -> dict[str, str]:
    """The new name of each old tensor. transformers adds or strips one prefix, such as `bert.`."""

    def usual(name: str) -> str:
        for pattern, replacement in layouts.RENAMED_ON_LOAD:
            name = re.sub(pattern, replacement, name)
        return name

    def prefixes(contents: Contents) -> list[str]:
        firsts = dict.fromkeys(name.partition(".")[0] for name in contents.tensors)
        # The baseline is taken to load, whatever its prefix.
        kept = (x for x in list(firsts)[:16] if contents is old or _is_stripped(x, old, new))
        return ["", *(f"{first}." for first in kept)]

    olds, news = ({usual(name): name for name in each.tensors} for each in (old, new))

    def matched(dropped: str, added: str) -> dict[str, str]:
        found = (
            (name, news.get(key) or news.get(added + key.removeprefix(dropped)))
            for key, name in olds.items()
        )
        return {name: partner for name, partner in found if partner}

    ways = [*((each, "") for each in prefixes(old)), *(("", each) for each in prefixes(new))]
    return max((matched(*way) for way in ways), key=len)


def _is_stripped(prefix: str, old: Contents, new: Contents) -> bool:
    """Whether transformers takes this for the base model's prefix, and not for a wrapper's."""
    if "model_type" not in new.config:
        return True
    name, family = (
        str(each).replace("_", "").replace("-", "") for each in (prefix, new.config["model_type"])
    )
    if name in family or family in name:
        return True
    if prefix == "model" and "embeddings.word_embeddings.weight" in old.tensors:
        return False  # Encoders of this layout go by their family's name.
    return (
        bool(re.fullmatch(layouts.BASE_PREFIXES, prefix)) and prefix not in layouts.WRAPPER_PREFIXES
    )


def _not_renamed(
    missing: list[str], theirs: TensorRoles, ours: TensorRoles, matched: set[str]
) -> list[str]:
    """Another class may keep the same layers under other names. Then only shapes can be matched."""
    unmatched = (
        ours.tensor(name)
        for name in ours.contents.tensors
        if missing and name not in matched and not has_part(name, layouts.TASK_HEADS)
        if _is_stripped(name.partition(".")[0], theirs.contents, ours.contents)
        or name.partition(".")[2] not in theirs.contents.tensors
        if not name.startswith(layouts.WRAPPER_PREFIXES)
    )
    spare, lost = Counter(tensor.shape for tensor in unmatched if tensor), []
    for name in missing:
        if (tensor := theirs.tensor(name)) and spare[tensor.shape]:
            spare[tensor.shape] -= 1
        else:
            lost.append(name)
    return lost


def _needed(comparison: Comparison) -> Iterator[str]:
    """The baseline's tensors, less those that a sound model made from it may lack."""
    old, new = _contents(comparison.old), _contents(comparison.new)
    task = model_config.architecture(new.config) or ""
    is_another_task = task != (model_config.architecture(old.config) or "")
    roles = {each.table.origin.tensor: each.table.origin.role for each in comparison.old.tables}
    has_bias = bool(comparison.new.with_role("bias"))
    # A model with a task's head keeps the rest under one prefix, which is that of its token table.
    body = f"{str(comparison.old.tables[0].table.origin.tensor).partition('.')[0]}."
    is_prefixed = 2 * sum(name.startswith(body) for name in old.tensors) > len(old.tensors)
    for name in old.tensors:
        # Tied copies are saved by some versions and not by others. The audit judges the rest.
        is_tied = name in comparison.old.copies or (roles.get(name) == "bias" and has_bias)
        is_computed = (
            roles.get(name) == "position"
            and old.config.get("model_type") in layouts.COMPUTE_POSITIONS
        )
        if is_tied or is_computed or roles.get(name) == "token":
            continue
        if roles.get(name) == "head" and (comparison.new.has_tied_head or is_another_task):
            continue
        if has_part(name, layouts.OPTIMISER_STATE) or re.search(
            rf"(?:^|\.)(?:{layouts.IGNORED_ON_LOAD})$", name
        ):
            continue
        if has_part(name, layouts.PRETRAINING_ONLY) and (
            is_another_task or not task.endswith(layouts.POOLING_ENDINGS)
        ):
            continue
        if is_another_task and is_prefixed and not name.startswith(body):
            continue
        if is_another_task and not _has_module(new, name.removeprefix(body if is_prefixed else "")):
            continue
        yield name


def _has_module(contents: Contents, name: str) -> bool:
    """False only for a task's head or for half of an encoder-decoder, which go whole."""
    module = name.partition(".")[0]
    if not re.fullmatch(layouts.TASK_MODULES, module):
        return True
    return any(module in each.split(".")[:2] for each in contents.tensors)


def _reshaping(
    theirs: TensorRoles, ours: TensorRoles, name: str, new_name: str, rows: int
) -> str | None:
    """How a tensor's shape changed, other than with the number of tokens or of labels."""
    before, after = theirs.tensor(name), ours.tensor(new_name)
    if (
        before is None
        or after is None
        or before.shape == after.shape
        or has_part(name, layouts.TASK_HEADS)
    ):
        return None
    sizes = zip(before.shape, after.shape, strict=False)
    if len(before.shape) == len(after.shape) and all(was in (now, rows) for was, now in sizes):
        return None
    # The configuration may say that it has grown, as a longer context makes some tables do.
    if any(
        was in before.shape
        for _, (was, _) in changed_keys(theirs.contents.config, ours.contents.config)
    ):
        return None
    return f"is {shape_text(after.shape)}, and was {shape_text(before.shape)}"
