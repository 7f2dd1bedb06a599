"""embcli check"""

from typing import Annotated

from embcli.cli.flags.declare import flag, keywords, value
from embcli.cli.flags.output_flags import OutputFlags
from embcli.cli.flags.source_flags import SourceArgument, SourceFlags
from embcli.commands.check.command import check
from embcli.output.emit import emit


def command(
    source: SourceArgument,
    input_file: Annotated[
        str | None,
        value(
            "--input", "FILE", "Also check a data set. Each line has IDs, or JSON with input_ids."
        ),
    ] = None,
    text: Annotated[bool, flag("--text", "The data set holds sentences.")] = False,
    baseline: Annotated[
        str | None,
        value("--baseline", "SOURCE", "Do not fail on findings that this model also has."),
    ] = None,
    strict: Annotated[bool, flag("--strict", "Fail on warnings too.")] = False,
    ignore: Annotated[
        list[str] | None,
        value("--ignore", "CODE", "Leave out a finding, or some rows of it: CODE:ID,ID."),
    ] = None,
    verify: Annotated[
        bool, flag("--verify", "Run a causal language model on the under-trained tokens.")
    ] = False,
    device: Annotated[
        str | None, value("--device", "NAME", "Where --verify runs the model, such as cuda.")
    ] = None,
    *,
    source_flags: SourceFlags,
    output: OutputFlags,
) -> int:
    """Audit a model's tables and files, before training or in CI.

    Checks the token table, the head and every other table for NaN and for zero, repeated and
    untrained rows, and compares the configuration, the tokenizer and the weights. With --tensor it
    audits one table alone. Exits with 1 if it finds an error.

    \b
    Examples:
      embcli check sample:vocab --input sample:batch
      embcli check hf:openai-community/gpt2 --verify
      embcli check hf:distilbert/distilgpt2 --strict \\
        --baseline hf:openai-community/gpt2
    """
    to = output.for_report()
    result = check(
        source,
        input=input_file,
        text=text,
        baseline=baseline,
        strict=strict,
        ignore=ignore or (),
        verify=verify,
        device=device,
        full=to.full,
        **keywords(source_flags),
    )
    emit(result, to)
    return 0 if result.passed else 1
