"""What adapter_config.json says about the way an adapter's tensors are applied."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from embcli.core.errors import EmbcliError
from embcli.core.escapes import quoted

# With any of these set, a linear layer does not compute W + s B A.
_OTHER_FORMULAS = (
    "alora_invocation_tokens",
    "arrow_config",
    "kasa_config",
    "monteclora_config",
    "use_bdlora",
)
# These ways to initialise LoRA also rewrite the base weight of each linear layer.
_REWRITING_INITS = ("pissa", "olora", "corda", "astra", "loftq", "lora_ga")
NUMBERED_LAYER = r"\.\d+\."  # in the name of a layer inside the network
_USUAL_PREFIXES = ("", "model.", "transformer.")
_KNOWN_KINDS = ("LORA", "TRAINABLE_TOKENS")
_TASKS_WITH_A_HEAD = (None, "CAUSAL_LM", "SEQ_2_SEQ_LM")


@dataclass(frozen=True)
class AdapterSettings:
    values: Mapping[str, Any]
    name: str  # of the file, for messages

    @property
    def kind(self) -> str:
        return self._get("peft_type", str) or "LORA"

    @property
    def is_known_kind(self) -> bool:
        return self.kind in _KNOWN_KINDS

    @property
    def target_names(self) -> list[str]:
        """The names in `target_modules`. Of a pattern, the words in it."""
        targets = self.values.get("target_modules")
        if isinstance(targets, str):
            return re.findall(r"[A-Za-z_]\w*", targets)
        return [name for name in self._get("target_modules", list) or () if isinstance(name, str)]

    @property
    def base_name(self) -> str | None:
        return self._get("base_model_name_or_path", str) or None

    @property
    def base_revision(self) -> str | None:
        return self._get("revision", str) or None

    @property
    def task(self) -> str | None:
        return self._get("task_type", str) or None

    @property
    def model_class(self) -> str | None:
        """The class that it was trained in. peft records that only where there is no task."""
        name = (self._get("auto_mapping", dict) or {}).get("base_model_class")
        return name if isinstance(name, str) else None

    @property
    def may_have_head(self) -> bool:
        """False for a task, such as classification, whose model predicts no tokens."""
        return self.task in _TASKS_WITH_A_HEAD

    @property
    def keeps_tying(self) -> bool:
        return bool(self._get("ensure_weight_tying", bool))

    @property
    def stores_transposed(self) -> bool:
        return bool(self._get("fan_in_fan_out", bool))

    @property
    def other_formula(self) -> str | None:
        return next((key for key in _OTHER_FORMULAS if self.values.get(key)), None)

    @property
    def rewriting_init(self) -> str | None:
        init = self.values.get("init_lora_weights")
        return init if str(init).lower().startswith(_REWRITING_INITS) else None

    def trains_whole(self, module: str) -> bool:
        """Whether the adapter has its own copy of this module, or of one that contains it."""
        names = self._get("modules_to_save", list) or ()
        return any(f"{name}." in f"{module}." for name in names)

    def targets(self, module: str) -> bool:
        """Whether the adapter may act on a module, whose path may lack the live model's prefix."""
        targets = self.values.get("target_modules")
        if not targets:
            return "num_virtual_tokens" not in self.values  # A learned prompt changes no weight.
        if targets == "all-linear":
            return bool(re.search(NUMBERED_LAYER, module))
        if not isinstance(targets, str):
            paths = ((f".{module}", f".{name}") for name in self.target_names)
            return any(path.endswith(name) or name.endswith(path) for path, name in paths)
        try:
            return any(re.fullmatch(targets, start + module) for start in _USUAL_PREFIXES)
        except (re.error, OverflowError, RecursionError):
            raise self.damaged(f"has a bad pattern in target_modules: {quoted(targets)}") from None

    def targets_parameter_of(self, module: str) -> bool:
        names = self._get("target_parameters", list) or ()
        return any(f".{module}.weight".endswith(f".{name}") for name in names)

    def scale(self, module: str, rank: int) -> float:
        """The s of W + s B A."""
        stated = self._for_module("rank_pattern", module, self.values.get("r", 8))
        if stated != rank:
            raise self.damaged(f"gives {quoted(module, 200)} rank {stated}, and its rank is {rank}")
        alpha = self._for_module("alpha_pattern", module, self.values.get("lora_alpha", 8))
        if type(alpha) not in (int, float) or not abs(alpha) < 1e30:
            raise self.damaged("has an alpha that is not a finite number")
        return float(alpha / (math.sqrt(rank) if self._get("use_rslora", bool) else rank))

    def token_ids(self, module: str) -> list[int] | None:
        """The rows that a module's trainable tokens replace, in the order they are stored."""
        ids = self.values.get("trainable_token_indices") or self.values.get("token_indices")
        if isinstance(ids, dict):
            ids = next((each for name, each in ids.items() if module.endswith(name)), None)
        return ids if isinstance(ids, list) and set(map(type, ids)) == {int} else None

    def damaged(self, what: str) -> EmbcliError:
        return EmbcliError(
            f"{self.name} {what}",
            "The adapter's files may be from different saves. Get them again.",
        )

    def _for_module(self, key: str, module: str, default: Any) -> Any:
        """The first pattern that matches the end of the module's path wins."""
        for pattern, value in (self._get(key, dict) or {}).items():
            try:
                if re.match(rf"(.*\.)?({pattern})$", module):
                    return value
            except (re.error, OverflowError, RecursionError):
                raise self.damaged(f"has a bad pattern in {key}: {quoted(pattern)}") from None
        return default

    def _get(self, key: str, kind: type) -> Any:
        value = self.values.get(key)
        if value is not None and not isinstance(value, kind):
            raise self.damaged(f"has a value of the wrong type for {key}")
        return value
