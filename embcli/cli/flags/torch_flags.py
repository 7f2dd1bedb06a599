"""The option that the commands which run torch share."""

from typing import Annotated

from embcli.cli.flags.declare import value

Device = Annotated[str, value("--device", "NAME", "Where torch runs, such as cpu or cuda.")]
