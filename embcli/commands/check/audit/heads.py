"""Whether the output head fits the token table: in size, and in being tied or not."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Disagreement, Finding, check
from embcli.core.dtypes import Ids
from embcli.core.wording import counted
from embcli.sources.models.model_facts import AuditedModel

_TIE = "tie_word_embeddings"


@check(
    "head-mismatch",
    "error",
    "Resize the head and its bias with the table, as model.resize_token_embeddings does, and save "
    "again.",
    scope="model",
)
def head_mismatch(model: AuditedModel) -> Iterator[Finding]:
    if not (tables := model.with_role("token")):
        return
    main = tables[0]
    # A model with several tables may predict the tokens of any of them.
    inputs = {table.rows for table in model.with_role("token", "other")}
    fitting = inputs | {rows - model.head_shortfall for rows in inputs} | model.output_sizes
    for output in model.with_role("head", "bias"):
        if output.rows not in fitting:
            what = "the head" if output.origin.role == "head" else "the head's bias"
            size = counted(output.rows, "row" if output.origin.role == "head" else "value")
            message = f"{what} has {size}, and the token table has {counted(main.rows, 'row')}"
            ids = np.arange(*sorted([output.rows, main.rows]))
            details = {"rows": output.rows, "expected_rows": main.rows}
            yield Finding(ids, message, details, tensor=output.origin.tensor)


@check(
    "tie-mismatch",
    "warning",
    f"If the head was trained apart, set {_TIE} to false. Converters and some loaders trust the "
    "flag, and drop the stored head.",
    scope="model",
)
def tie_mismatch(model: AuditedModel) -> Iterator[Finding]:
    file = model.declared.file
    for table, other, rows in model.tie_faults():
        if other is None:
            text = f"{file} sets {_TIE} to false, and no head is stored"
            advice = (
                "A loader will give the head random values. Save the head too, or set "
                f"{_TIE} to true if the model was trained that way."
            )
            fault = Disagreement(text, file, _TIE, False, True)
            yield Finding.of_disagreements([fault], tensor=table, advice=advice)
            continue

        def wording(ids: Ids, table: str = table) -> str:
            return (
                f"{file} ties it to {table}, but {counted(len(ids), 'row differs', 'rows differ')}"
            )

        fault = Disagreement(wording(rows), file, _TIE, True, False)
        yield Finding(rows, wording, {"disagreements": [fault]}, tensor=other)
