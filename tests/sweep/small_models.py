"""Build any architecture of the installed transformers small, with a tokenizer, and run it.

    for name in architectures():
        save_small(name, folder / name)  # raises CannotBuildError

The default configuration is shrunk by the names of its keys. Nothing here asks embcli what a key
or a tensor means, so that it can serve as a reference.
"""

import inspect
import itertools
import json
import re
import string
from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers.models.auto import modeling_auto

ROWS = 331  # a prime, so that no other axis has this size
_PADDED_ROWS = 336
RESERVED = [f"<|reserved_{number}|>" for number in range(24)]
_MOST_PARAMETERS = 8_000_000

_WIDTH = 32
_SIZES = {
    r"(\w+_)?(num|n)_\w*(key_value|kv)_heads?|num_query_groups|multi_query_group_num": 2,
    r"(\w+_)?(num|n)_\w*heads?|\w*attention_heads|n_?heads?|heads": 2,
    r"qk_head_dim|output_embedding_size": 32,
    r"\w*(coordinate|shape)_size": 4,
    r"\w*hash\w*_(vocab|buckets)": 53,
    r"rotary_dim|\w*state_size|\w*d_state|\w*_rank|\w*chunk_size": 8,
    r"\w*head_(dim|size)|d_kv|d_head|dim_head|kv_channels|\w*_d_head": 16,
    r"(\w+_)?(num|n)_\w*experts?|moe_num_experts": 4,
    r"\w*experts_per_tok\w*|\w*moe_(top_?)?k|top_k_experts|num_selected_experts": 2,
    r"n_groups?|topk_group|\w*_n_groups|n_shared_experts|first_k_dense_replace": 1,
    r"\w*(intermediate|ffn|inner|mlp|ff|feed_?forward)_?(hidden_)?(size|dim)\w*"
    r"|d_ff|dff|\w_inner": 48,
    r"\w*(hidden|emb|embed|embedding|projection|proj|model|bottleneck)_?(size|dim)\w*|\w*d_model"
    r"|n_embd|dim|d_embed|\w*width|output_dim": _WIDTH,
    r"max_\w*(position|seq)\w*|n_positions|n_ctx|context_length": 128,
    r"\w*(entity|ngram|pronunciation|shape)_vocab_size\w*": 53,
}
_LAYERS = r"(\w+_)?(num|n)_\w*(layers?|blocks)|(en|de)coder_layers|depth|layers"
_VOCABULARY = r"(src_|tgt_|text_|decoder_|encoder_|unpadded_)?vocab_size(_per_layer_input)?|n_words"
_TOKEN_ID = r"(?!.*layer).*(_ids?|_token|_index|_idx)"

# Settings that are off by default, and that change what a model does with its token IDs.
VARIANTS = {
    "Qwen4MoeForCausalLM+ple": {"ple_layer_ids": [1], "eos_token_id": 2, "split_ngram_parts": 1},
    "InklingForCausalLM+padded": {"vocab_size": _PADDED_ROWS, "unpadded_vocab_size": ROWS},
    "Inkling2ForCausalLM+padded": {"vocab_size": _PADDED_ROWS, "unpadded_vocab_size": ROWS},
    "MobileBertForMaskedLM+narrow": {"embedding_size": 8},
    "EsmForMaskedLM+token_dropout": {"token_dropout": True, "mask_token_id": 300},
}
# What a default configuration leaves open, by `model_type`.
_NEEDED = {
    "dbrx": {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "esm": {"vocab_size": ROWS, "pad_token_id": 1},
    "layoutlmv3": {"shape_size": 8},
    "mamba2": {"num_heads": 4},
    "bamba": {"mamba_n_heads": 4},
    "granitemoehybrid": {"mamba_n_heads": 4},
    "led": {"attention_window": 8},
    "chameleon": {"vocabulary_map": {"<image>": ROWS - 1}},
    "xmod": {"default_language": "en_XX"},
    "reformer": {
        "axial_pos_embds": False,
        "attn_layers": ["local", "local"],
    },
}
_GAPS = {
    **{"head_dim": 16, "num_key_value_heads": 2, "sliding_window": 64},
    **{"n_routed_experts": 4, "n_shared_experts": 1, "num_experts_per_tok": 2},
}


class CannotBuildError(Exception):
    """It has no token table, or these rules do not make it small enough to run."""


@cache
def architectures():
    """Every class that an Auto class can load, and the variants. Language heads come first."""
    names = set(VARIANTS)
    for title, mapping in vars(modeling_auto).items():
        if re.fullmatch(r"MODEL_\w*MAPPING_NAMES", title):
            for value in mapping.values():
                names.update([value] if isinstance(value, str) else value)
    predicts = r"LM|ConditionalGeneration|PreTraining|Model$"
    return sorted(
        names, key=lambda n: (not re.search(predicts, n), n.endswith("Model") and "LM" not in n, n)
    )


@cache
def tokens():
    """WordPiece, in which a trim moves nearly every ID."""
    letters = string.ascii_lowercase
    start = ["<s>", "<pad>", "</s>", "<unk>", *(f"[unused{number}]" for number in range(9))]
    words = map("".join, itertools.product("bdfgklmnprst", "aeiou", "bdgnt"))
    pieces = [*start, *letters, *(f"##{letter}" for letter in letters), *words]
    return [*pieces[: ROWS - len(RESERVED)], *RESERVED]


def save_small(name, folder):
    """Save the model and a tokenizer that agrees with it. Returns the model."""
    model = build(name)
    try:
        model.save_pretrained(folder)
    except Exception as error:
        raise CannotBuildError(f"saving: {error!r}") from error
    pieces = {token: token_id for token_id, token in enumerate(tokens())}
    tokenizer = Tokenizer(models.WordPiece(pieces, unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Whitespace(), decoders.WordPiece()
    settings = {"tokenizer_class": "TokenizersBackend", "unk_token": "<unk>"}
    for role in ("bos", "eos", "pad"):
        value = getattr(model.config.get_text_config(decoder=True), f"{role}_token_id", None)
        value = value[0] if isinstance(value, list) else value
        if isinstance(value, int) and 0 <= value < ROWS:
            settings[f"{role}_token"] = tokens()[value]
    named = [token for key, token in settings.items() if key.endswith("_token")]
    tokenizer.add_special_tokens([*tokens()[:4], *RESERVED, *named])
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return model


def model_class(name):
    return getattr(transformers, name.partition("+")[0])


def build(name):
    try:
        class_ = model_class(name)
        if not {"input_ids", "decoder_input_ids"} & _parameters(class_):
            raise CannotBuildError("it takes no token IDs")
        default = class_.config_class()
    except CannotBuildError:
        raise
    except Exception as error:
        raise CannotBuildError(f"no default configuration: {error!r}") from error
    failures = []
    for shrinker in (
        _Shrinker(),
        _Shrinker(only_changes=True),
        _Shrinker(layers=None),
        _Shrinker(fills_gaps=True),
        _Shrinker(fills_gaps=True, layers=None),
    ):
        try:
            values = shrinker.values(default) | VARIANTS.get(name, {})
            values |= {"is_decoder": True} if name.endswith("WithLMHead") else {}
            values.pop("model_type", None)
            return _initialised(class_, class_.config_class(**values))
        except Exception as error:  # noqa: BLE001 - the first is reported
            failures.append(repr(error))
    raise CannotBuildError(failures[0])


def _initialised(class_, config):
    with torch.device("meta"):
        model = class_(config)
    if (count := sum(each.numel() for each in model.parameters())) > _MOST_PARAMETERS:
        name, largest = max(model.named_parameters(), key=lambda each: each[1].numel())
        raise CannotBuildError(f"{count:,} parameters, with {name} of {list(largest.shape)}")
    torch.manual_seed(0)
    model = class_(config).eval()
    if not any({ROWS, _PADDED_ROWS} & {*each.shape} for each in model.parameters()):
        raise CannotBuildError("it has no token table")
    # Biases and gates start at zero, which would hide a wrong row.
    for tensor_name, tensor in model.state_dict().items():
        is_learnt = tensor.is_floating_point() and "running_" not in tensor_name
        if is_learnt and (ROWS in tensor.shape or not tensor.any()):
            tensor.normal_(std=0.1)
    for module in model.modules():
        if isinstance(module, torch.nn.Embedding) and module.padding_idx is not None:
            module.weight.data[module.padding_idx] = 0
    outputs(model, list(range(70, 86)))
    return model


class _Shrinker:
    def __init__(self, layers=2, only_changes=False, fills_gaps=False):
        self._layers, self._only_changes, self._fills_gaps = layers, only_changes, fills_gaps
        self._moved_ids = {}

    def values(self, config):
        old = config.to_dict()
        counts = {old[key] for key in old if re.fullmatch(_LAYERS, key) and type(old[key]) is int}
        new = {}
        for key, value in old.items():
            if isinstance(inner := vars(config).get(key), transformers.PreTrainedConfig):
                new[key] = self.values(inner) | {"model_type": inner.model_type}
            elif isinstance(value, list) and len(value) in counts and len(value) > 2:
                if not self._only_changes:
                    new[key] = self._per_layer(value)
            elif (small := self._value(key, value)) != value or not self._only_changes:
                new[key] = small
        return new | _NEEDED.get(config.model_type, {})

    def _per_layer(self, values):
        """The first kind of layer, and another if there is one."""
        other = next((each for each in values if each != values[0]), values[0])
        return [values[0], other] if self._layers else values

    def _value(self, key, value):
        if key in ("pad_token_id", "decoder_start_token_id") and value is None:
            return 1
        if self._fills_gaps:
            value = _filled(key, value)
        if key == "rope_parameters" and "mrope_section" in (value or {}):
            return value | {"mrope_section": [2, 3, 3]}
        if re.fullmatch(_TOKEN_ID, key) and isinstance(value, list):
            return [self._value(key, each) for each in value]
        if type(value) is not int:
            return value
        if re.fullmatch(_VOCABULARY, key):
            return ROWS
        if re.fullmatch(_TOKEN_ID, key):
            place = len(self._moved_ids) % len(RESERVED)
            return value if value < ROWS else self._moved_ids.setdefault(value, ROWS - 1 - place)
        if key == "num_kv_shared_layers":
            return 0
        if re.fullmatch(_LAYERS, key):
            return min(value, self._layers or value)
        sizes = (size for pattern, size in _SIZES.items() if re.fullmatch(pattern, key))
        return min(value, next(sizes, value))


def _filled(key, value):
    """For settings that a default configuration leaves to the model's code, or to the user."""
    if key == "rope_parameters" and "rope_type" in (value or {}):
        return value | {"partial_rotary_factor": 1.0, "mrope_section": None}
    if key == "partial_rotary_factor":
        return 1.0
    return _GAPS.get(key) if value is None else value


def _parameters(class_):
    return set(inspect.signature(class_.forward).parameters)


def _other_inputs(model, ids):
    """Ways to call a model, the simplest first."""
    config, takes = model.config, _parameters(type(model))
    if "MultipleChoice" in type(model).__name__:
        ids = ids[None]
    text = {key: ids for key in ("input_ids", "decoder_input_ids") if key in takes}
    text |= {"use_cache": False} if "use_cache" in takes else {}
    yield lambda: text
    yield lambda: text | {"attention_mask": torch.ones_like(ids)}
    yield lambda: text | {"bbox": torch.zeros(*ids.shape, 4, dtype=torch.long)}

    def image():
        size = getattr(config, "vision_config", config).image_size
        return torch.randn(1, 3, *([size, size] if isinstance(size, int) else size))

    yield lambda: text | {"pixel_values": image(), "attention_mask": torch.ones_like(ids)}
    yield lambda: text | {"input_features": torch.randn(1, config.num_mel_bins, 256)}
    yield lambda: text | {"input_features": torch.randn(1, 32, config.input_feat_per_channel)}
    yield lambda: text | {"input_values": torch.randn(1, 4000)}


@torch.no_grad()
def outputs(model, ids):
    """Every tensor that the model returns for these token IDs, by name."""
    ids, errors = torch.tensor([ids]), []
    calls = [(model, inputs) for inputs in _other_inputs(model, ids)]
    if hasattr(model, "get_text_features"):
        calls.insert(0, (model.get_text_features, lambda: {"input_ids": ids}))
    for call, inputs in calls:
        torch.manual_seed(0)
        try:
            return dict(_tensors_in("output", call(**inputs())))
        except Exception as error:  # noqa: BLE001 - the first is raised
            errors.append(error)
    raise errors[0]


def _tensors_in(name, value):
    if isinstance(value, torch.Tensor):
        yield name, value
    elif isinstance(value, dict | list | tuple):
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _tensors_in(f"{name}.{key}", each)
