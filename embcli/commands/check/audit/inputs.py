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
    tally = subject.tally
    if tally is None or not tally.bad_lines:
        return
    lines = np.concatenate(tally.bad_lines)
    message = (
        f"{counted(len(tally.bad_ids), 'ID')} outside 0 to {tally.rows - 1}, "
        f"used {counted(tally.bad_occurrences, 'time')} on {counted(len(lines), 'line')} "
        f"of {tally.name}"
    )
    details = {"lines": lines, "occurrences": tally.bad_occurrences, "places": tally.bad_places}
    yield Finding(tally.bad_ids, message, details)
