"""Faults in how the weights were saved: a table left incomplete, or an old set left behind."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Finding, check
from embcli.core.wording import counted, listed
from embcli.sources.models.model_facts import AuditedModel

_NO_IDS = np.empty(0, np.int64)


@check("incomplete-table", "error", "Gather the weights, and save them again.", scope="model")
def incomplete_table(model: AuditedModel) -> Iterator[Finding]:
    for tensor, cause, fix in model.incomplete:
        yield Finding(_NO_IDS, cause, stated_count=1, tensor=tensor, advice=fix)


@check(
    "stale-weights",
    "warning",
    "Programs differ in which set they load. Delete the old one, or save into an empty folder.",
    scope="model",
)
def stale_weights(model: AuditedModel) -> Iterator[Finding]:
    stale = list(model.stale_weights())
    if not stale:
        return
    loaded = stale[0].loaded_files
    tensors = list(dict.fromkeys(name for each in stale for name in each.differing_tensors))
    message = (
        f"{_name(loaded)}, which transformers loads, disagrees with "
        f"{listed([_name(each.other_files) for each in stale])} in "
        f"{counted(len(tensors), 'tensor')}: {listed(tensors, 3)}"
    )
    details = {
        "loaded_files": loaded,
        "other_files": [name for each in stale for name in each.other_files],
        "differing_tensors": tensors,
    }
    yield Finding(_NO_IDS, message, details, len(stale), tensor=tensors[0])


def _name(files: list[str]) -> str:
    return files[0] if len(files) == 1 else f"the set of {len(files):,} shards from {files[0]}"
