"""embcli check"""

from typing import Annotated

from embcli.api.check import check
from embcli.cli.flags.declare import flag, keywords, value
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    input_file: Annotated[
        str | None,
        value("--input", "FILE", "A data set to check too: IDs, or JSON with input_ids, by line."),
    ] = None,
    strict: Annotated[bool, flag("--strict", "Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None,
        value("--ignore", "CODE", "Leave a finding out. Repeat it, or list codes with commas."),
    ] = None,
    *,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> int:
    """Audit a table before training, or in CI.

    Finds NaN, tokens with no row, zero, repeated and under-trained rows, and settings that
    disagree. Exits with 1 if it finds an error.

    \b
    Examples:
      embcli check hf:openai-community/gpt2
      embcli check my-model/ --input train.jsonl.gz
      embcli check my-model/ --strict --ignore undertrained --format json
    """
    to = output.for_report()
    result = check(
        source,
        input=input_file,
        strict=strict,
        ignore=ignore or (),
        full=to.full,
        **keywords(source_flags),
    )
    emit(result, to)
    return 0 if result.passed else 1
