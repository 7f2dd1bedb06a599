"""Tables that a sharded training run saved without gathering their values first."""

from math import prod

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted
from embcli.core.wording import counted, shape_text
from embcli.sources.models.layouts import Role
from embcli.sources.models.roles import TensorRoles

_FLAT_PARAMETERS = ("_flat_param", "flat_param_0")
_ZERO_3 = (
    "Gather the weights: run the zero_to_fp32.py that DeepSpeed wrote into the checkpoint, or "
    "save again with stage3_gather_16bit_weights_on_model_save set to true."
)
_FSDP = (
    "Save again with FSDP's full state dict (FULL_STATE_DICT), or merge a sharded checkpoint "
    "with `accelerate merge-weights`."
)


class IncompleteTableError(EmbcliError):
    """`check` reports this as a finding. Every other command stops."""

    def __init__(self, message: str, hint: str | None, tensor: str | None = None) -> None:
        super().__init__(message, hint)
        self.tensor = tensor


def incomplete_tables(
    source: str, checkpoint: TensorRoles, role: Role
) -> list[IncompleteTableError]:
    """An error for each tensor that is named as a table with that role, and is empty or flat."""
    errors = []
    for name in checkpoint.named_at_any_rank(role):
        tensor = checkpoint.tensor(name) if name.endswith(".weight") else None
        if tensor is None or (len(tensor.shape) > 1 and 0 not in tensor.shape):
            continue
        what = f"{source} is incomplete: {quoted(name, 200)} has the shape "
        what += shape_text(tensor.shape)
        if prod(tensor.shape) <= 1:
            cause = (
                f"{what}. DeepSpeed ZeRO-3 saves such a placeholder when the weights are not "
                "gathered, and so does an FSDP rank that holds no part of the table"
            )
            errors.append(IncompleteTableError(cause, f"{_ZERO_3} With FSDP: {_FSDP}", name))
        elif not checkpoint.has_bias(name):  # A norm layer is flat too, and has a bias.
            cause = f"{what}. FSDP saves such a flat slice when the weights are not gathered"
            errors.append(IncompleteTableError(cause, _FSDP, name))
    return errors


def flattened_model(source: str, checkpoint: TensorRoles) -> IncompleteTableError | None:
    """FSDP may also join many parameters into one vector, which leaves no table to name."""
    names = [name for name in checkpoint.contents.tensors if name.endswith(_FLAT_PARAMETERS)]
    if not names:
        return None
    vectors = counted(len(names), "flat vector")
    cause = f"{source} is incomplete: FSDP saved its weights as {vectors}, not as tables"
    return IncompleteTableError(cause, _FSDP, names[0])
