"""The IDs of a data set that the table has no row for."""

from collections.abc import Iterator

import numpy as np

from embcli.commands.check.audit.findings import Finding, check
from embcli.commands.check.audit.subject import Subject
from embcli.core.wording import counted


@check(
    "bad-input-ids",
    "error",
    "Tokenise the data again with this table's tokenizer, or resize the table.",
    scope="main table",
)
def bad_input_ids(subject: Subject) -> Iterator[Finding]:
    input_counts = subject.input_counts
    if input_counts is None or not input_counts.bad_lines:
        return
    lines = np.concatenate(input_counts.bad_lines)
    message = (
        f"{counted(len(input_counts.bad_ids), 'ID')} outside 0 to {input_counts.rows - 1}, "
        f"used {counted(input_counts.bad_occurrences, 'time')} on {counted(len(lines), 'line')} "
        f"of {input_counts.name}"
    )
    details = {
        "lines": lines,
        "occurrences": input_counts.bad_occurrences,
        "places": input_counts.bad_places,
    }
    yield Finding(input_counts.bad_ids, message, details)
