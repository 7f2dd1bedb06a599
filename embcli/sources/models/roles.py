"""What each tensor of a checkpoint is for, from its name and its shape."""

import re
from collections.abc import Iterable
from functools import cached_property

from embcli.core.contents import Contents, StoredTensor
from embcli.sources.folders import UnavailableError
from embcli.sources.models import layouts, model_config
from embcli.sources.models.layouts import NameRule, Role

# A quick first test: a name that holds none of these matches no rule.
_MIGHT_MATCH = re.compile(
    r"emb|lookup|lut|patch|conv|proj|quer|token|pos|pe\b|head|decoder|out|loss|wte|shared|\.w\b|fac"
)
_LONGEST_NAME = 300


def module_path(name: str) -> str:
    """`bert/Word_Embeddings.weight` as `bert.word_embeddings`."""
    path = name[-_LONGEST_NAME:].lower().replace("/", ".")
    return re.sub(rf"\.(?:_?weight|{layouts.QUANTISED_CODES})$|:0$", "", path)


def has_part(name: str, pattern: str) -> bool:
    return any(re.fullmatch(pattern, part) for part in module_path(name).split("."))


def rule_for(name: str) -> NameRule | None:
    path = module_path(name)
    if not _MIGHT_MATCH.search(".".join(path.split(".")[-2:])):
        return None
    for rule in layouts.NAME_RULES:
        if not any(word in path for word in layouts.WORDS_OF_A_ROLE.get(rule.role, ("",))):
            continue  # Compiling its pattern would be a part of every lookup's time.
        if re.search(rf"(?:^|\.)(?:{rule.pattern})$", path):
            return rule if rule.role else None
    return None


class TensorRoles:
    """A checkpoint's tensors by role. A shape is asked for only once a name looks right."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents
        rules = ((name, rule_for(name)) for name in contents.tensors)
        self._rules = {
            name: rule
            for name, rule in rules
            if rule and not has_part(name, layouts.OPTIMISER_STATE)
        }

    def tensor(self, name: str) -> StoredTensor | None:
        """None where its shard is not here."""
        try:
            return self.contents.tensors[name]
        except UnavailableError:
            return None

    def rows(self, name: str) -> int | None:
        tensor = self.tensor(name)
        return tensor.shape[0] if tensor and tensor.shape else None

    def named(self, role: Role, loose: bool = False) -> list[str]:
        """The tensors whose names and ranks fit a role. `loose` keeps the doubtful ones too."""
        fitting = [
            name
            for name, rule in self._rules.items()
            if rule.role == role and self._has_rank(name, rule.ranks)
        ]
        firm = [name for name in fitting if not self._rules[name].loose]
        return fitting if loose or not firm else firm

    def named_at_any_rank(self, role: Role) -> list[str]:
        return [name for name, rule in self._rules.items() if rule.role == role and not rule.loose]

    def heads(self, tables: Iterable[str]) -> list[str]:
        """Output heads for those token tables: by name, or else by having a row for each token."""
        if self.contents.heads is not None:
            return list(self.contents.heads)
        tables = set(tables)
        sizes = {rows for name in tables if (rows := self.rows(name)) is not None}
        named = [
            name
            for name in self.named("head")
            if not sizes or self.rows(name) in (None, *sizes) or self._is_surely_a_head(name, sizes)
        ]
        return named or [
            name
            for name in self.unnamed_matrices
            if self.rows(name) in sizes
            and name not in tables
            and not re.search(r"\.\d+\.\w+\.", name)
        ]

    def head_biases(self, heads: Iterable[str]) -> list[str]:
        """The tensors that add a number to each token's logit. A tied head may have one too."""
        beside_heads = {f"{name.removesuffix('weight')}bias" for name in heads}
        pattern = layouts.HEAD_BIAS
        if model_config.has_language_head(self.contents.config):
            pattern += f"|{layouts.HEAD_BIAS_OF_LANGUAGE_MODELS}"
        return [
            name
            for name in self.contents.tensors
            if name.endswith("bias")
            and (name in beside_heads or re.search(rf"(?:^|\.)(?:{pattern})$", module_path(name)))
            and not has_part(name, layouts.OPTIMISER_STATE)
        ]

    def has_bias(self, name: str) -> bool:
        """A linear layer usually has a bias, and a table never does."""
        return name.endswith("weight") and f"{name[:-6]}bias" in self.contents.tensors

    def role_of(self, name: str) -> Role | None:
        rule = self._rules.get(name)
        return rule.role if rule and self._has_rank(name, rule.ranks) else None

    @cached_property
    def matrices(self) -> list[str]:
        return [
            name
            for name in self.contents.tensors
            if not has_part(name, layouts.OPTIMISER_STATE)
            and (tensor := self.tensor(name))
            and len(tensor.shape) == 2
        ]

    @cached_property
    def unnamed_matrices(self) -> list[str]:
        """Matrices whose names give no role and do not place them inside the network."""
        return [
            name
            for name in self.matrices
            if self.role_of(name) is None and not has_part(name, layouts.INNER_LAYER)
        ]

    @cached_property
    def vocabulary_sizes(self) -> set[int]:
        stated = model_config.vocabulary_sizes(self.contents.config)
        return stated or {len(self.contents.read_vocab(None))} - {0}

    def _is_surely_a_head(self, name: str, table_sizes: set[int]) -> bool:
        """For a tensor with the wrong number of rows. A classifier may have a head's name too."""
        if "lm_head" in name:
            return True
        is_vague = re.search(rf"(?:^|\.)(?:{layouts.VAGUE_HEAD})$", module_path(name))
        rows = self.rows(name) or 0
        is_near = any(0.8 * size <= rows <= 1.25 * size for size in table_sizes)
        return is_near and (not is_vague or "model_type" in self.contents.config)

    def _has_rank(self, name: str, ranks: tuple[int, ...]) -> bool:
        tensor = self.tensor(name)
        return tensor is None or len(tensor.shape) in ranks
