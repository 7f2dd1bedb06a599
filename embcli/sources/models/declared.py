"""What a model's configuration claims of its token table, for the audit to compare."""

from embcli.analysis.audit import Declared
from embcli.sources.models import model_config
from embcli.sources.models.model_config import Config

# Where one of these is set, the table may be narrower than the layers (ALBERT, ELECTRA, OPT).
_TABLE_WIDTH_KEYS = (
    "embedding_size",
    "input_embedding_size",
    "output_embedding_size",
    "word_embed_proj_dim",
    "embedding_dim",
    "emb_dim",
    "d_embed",
)
_LAYER_WIDTH_KEYS = ("hidden_size", "d_model", "n_embd", "dim")


def declared_in(config: Config) -> Declared:
    widths = _widths(config, _TABLE_WIDTH_KEYS)
    layers = _widths(config, _LAYER_WIDTH_KEYS)
    # Some families keep a key of the first kind for something else, so either kind may fit.
    return Declared(
        frozenset(model_config.vocabulary_sizes(config)),
        widths | layers,
        model_config.token_id(config, "pad_token_id"),
    )


def _widths(config: Config, keys: tuple[str, ...]) -> dict[str, int]:
    widths = {key: model_config.setting(config, key, int) for key in keys}
    if isinstance(encoder := config.get("encoder"), dict):
        widths |= {f"encoder.{key}": model_config.setting(encoder, key, int) for key in keys}
    return {key: width for key, width in widths.items() if width is not None}
