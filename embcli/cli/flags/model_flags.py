"""The options that `trace` and `train` share, for the layers above a table."""

from typing import Annotated

from embcli.cli.flags.declare import flag

Bidirectional = Annotated[bool, flag("--bidirectional", "The LSTM also reads from right to left.")]
