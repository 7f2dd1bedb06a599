"""How models name and use their tables. All of it is data: a new layout is a new entry here."""

from typing import Literal, NamedTuple

Role = Literal["token", "position", "type", "head", "patch", "query", "other"]
ROLES: tuple[Role, ...] = ("token", "position", "type", "head", "patch", "query")


class NameRule(NamedTuple):
    """`pattern` must match whole parts at the end of a name, in lower case and less `.weight`."""

    role: Role | None  # None: not a table, whatever a later rule would make of it
    pattern: str
    ranks: tuple[int, ...] = (2,)
    # A loose rule counts only if no other rule gives any tensor that role.
    loose: bool = False


_EMBEDDING = (
    r"(?:emb(?:s|d|eds?|edd?ings?|edder)?|lookup|lut)(?:_?(?:table|layer|matrix|weights?))?"
)
_WORD = r"(?:words?|tok|tokens?|text|vocab|input|in|wordpiece|subword)"
_SIDE = r"(?:src|source|tgt|trg|target|enc|encoder|dec|decoder)"
_POSITION = r"(?:pos|positions?|positional)"
_INSIDE = rf"(?:\.{_EMBEDDING})?"  # a module that wraps its table

# The first rule that matches a name decides.
NAME_RULES = (
    NameRule(None, r"\w*(?:norm|bias|biases|_ids|scales?|zeros|absmax|lora_\w+)(?:\.default)?"),
    NameRule("patch", r"patch_?emb\w*(?:\.(?:proj|projection|conv|\d+))?", (2, 4, 5)),
    NameRule("patch", r"conv_proj|visual\.conv1|patch_conv|to_patch_embedding\.\d+", (2, 4, 5)),
    NameRule("patch", r"input_proj(?:ection)?", (4,), loose=True),
    NameRule("query", rf"quer(?:y|ies)_(?:{_POSITION}_)?{_EMBEDDING}|query_tokens", (2, 3)),
    NameRule("query", r"quer(?:y|ies)_feat(?:ures)?|detection_tokens", (2, 3), loose=True),
    NameRule(
        "position",
        rf"(?:{_SIDE}_)?(?:{_POSITION}_?{_EMBEDDING}|{_EMBEDDING}_{_POSITION}|wpe){_INSIDE}",
        (2, 3, 4),
    ),
    NameRule(
        "position",
        rf"\w*{_POSITION}_(?:emb|enc)\w*(?:\.(?:weights|pe|embedding|\d+))?|pe|embed_positions\.weights",
        (2, 3, 4),
        loose=True,
    ),
    NameRule(
        "type", rf"(?:token_type|type|segment|seg)_?{_EMBEDDING}{_INSIDE}|token_types", (2, 3)
    ),
    NameRule(
        "head",
        r"\w*lm_head(?:\.(?:decoder|out_proj|linear))?|predictions\.decoder|embed_out|proj_out"
        r"|vocab_projector|output_projection|lm_loss|pred_layer\.proj|unembed\w*(?:\.w_u)?"
        r"|^output|output_layer|out(?:put)?_emb\w*|lm_heads\.\d+",
    ),
    NameRule("other", r"(?:quantize|quantizer|codebook)\.embed\w*"),
    NameRule(
        "token",
        rf"(?:{_SIDE}_)?(?:{_WORD}_?)?{_EMBEDDING}(?:_{_SIDE})?(?:\.w_e)?"
        rf"|{_EMBEDDING}_(?:text_)?{_WORD}|wte|shared|transformer\.w|emb_(?:layers|luts)\.0",
    ),
    # An audio decoder has one table for each codebook.
    NameRule("token", r"embed_tokens\.\d+", loose=True),
    NameRule("other", rf"\w*{_EMBEDDING}(?:_\w+|\d+)?(?:\.\d+)?|\w+_factors|{_EMBEDDING}\.\w+"),
)
# Every name that a rule above gives one of these roles holds one of its words.
WORDS_OF_A_ROLE: dict[Role | None, tuple[str, ...]] = {
    "patch": ("patch", "conv", "proj"),
    "query": ("quer", "detection"),
    "position": ("pos", "pe"),
    "type": ("type", "seg"),
    "head": ("head", "decoder", "out", "proj", "loss", "unembed"),
}

# Names of a head that classifiers and other output layers have too.
VAGUE_HEAD = r"output|output_layer|proj_out|output_projection|out(?:put)?_emb\w*"
# A head's bias, where it is not stored beside the head's weight.
HEAD_BIAS = (
    r"(?:\w*lm_head|predictions)(?:\.decoder)?\.bias|final_logits_bias"
    r"|(?:vocab_projector|lm_loss|pred_layer\.proj)\.bias"
)
HEAD_BIAS_OF_LANGUAGE_MODELS = r"^decoder\.bias"

# Names that confirm a head which was found by its shape, and parts of a name that deny one.
LIKE_A_HEAD = r"(?:^|\.)(?:head|decoder|cls)$"
HEAD_OF_OTHER_TOKENS = r"\w+_lm_head"
# More tensors with an entry for each token. An edit resizes them with the table.
MORE_TOKEN_TABLES = (
    r"(?:^|\.)(?:embed_tokens_per_layer|value_embeddings|word_embeddings\.weight_integer)$"
)
HEAD_COLUMNS = r"(?:^|\.)cls\.predictions\.dense$"
LOGIT_SCALES = r"lm_head\.logit_scale$"

# What else tie_word_embeddings does. It scales the logits in the models that have this key,
SCALES_IF_TIED_KEY = "d_kv"
# it gives a decoder its token table, and it lets one stored copy of these serve twice.
DECODER_STACK = r"(?:.*\.)?(?:text_)?decoder\.(?=(?:layers?|block)\.)"
TIED_WITH_THE_HEAD = r"embed_tokens\.embedding_projection|entity_embeddings\.entity_embeddings"

# By `model_type`: the name of a tied head, where it is not `lm_head` and no bias shows it.
TIED_HEAD_NAMES = {
    r"whisper|moonshine\w*|cohere_asr\w*|canary": "proj_out.weight",
    r"biogpt|trocr": "output_projection.weight",
    r"t5gemma2?": "lm_head.out_proj.weight",
    r"gpt_neox(?:_japanese)?": "embed_out.weight",
    r"rwkv": "head.weight",
    r"bert-generation": "lm_head.decoder.weight",
}
# Classes that surely predict no tokens. Others, as for pretraining, may have a tied head.
TASK_CLASSES = r"(?:Classification|MultipleChoice|QuestionAnswering(?:Simple)?|Prediction)$"
CLASSES_WITHOUT_A_HEAD = rf"(?:(?<!Head)(?<!Heads)Model(?:WithProjection)?|Encoder)$|{TASK_CLASSES}"
# A table's name that shows a whole language model, head and all, inside another model.
INNER_LANGUAGE_MODEL = r"language_model\.(?:model|transformer|shared)\."
# In these, tie_word_embeddings does more than embcli can make up for.
CANNOT_BE_UNTIED = r"udop|prophetnet|t5gemma2|pop2piano|switch_transformers|kosmos-2(?:\.5)?"
# These store a head's bias outside its `decoder` only.
ONE_HEAD_BIAS = r"esm"
# By `model_type`: layers that compute more than their weight gives, or whose weight the model
# reads itself. Under peft, they do not give what a changed weight would.
UNMERGEABLE_LAYERS = {
    r"dory": r"lm_head",
    r"mobilebert": r"decoder|predictions\.dense",
    r"jamba": r"dt_proj",
    r"marian": r"shared|embed_tokens",
    r"(?:speech|vision)-encoder-decoder": r"embed_tokens|word_embeddings|wte",
    r"inkling\w*|muse_(?:glimmer|spark)\w*|kosmos-2\.5|prophetnet": r"embed_tokens|word_embeddings",
}

# Signs that a model computes with the numbers of its token IDs. It hashes them,
HASHING_KEYS = (
    r"(?:ple|engram)_layer_ids|ngram_vocab_size_ratio|num_hash_buckets|\w*hash_\w*vocab\w*"
)
HASHED_TABLES = r"(?:^|[._])(?:engram|ngram_embedding(?!s$)|hash_\w*emb|bigram_emb)"
HASH_CONSTANTS = r"(?:^|[._])multipliers$"
# or those from some number on are not rows of the token table.
ID_RANGE_KEYS = r"additional_vocab_size|vocab_offset|(?:image|audio)_token_offset"

# Names that say what a table's rows are: tokens, or something that goes with them.
OF_TOKENS = r"\w*(?:word|tok|vocab|wte|shared)\w*"
OF_FEATURES = r"(?:\w+_)?(?:char|tag|label|class|case|cap|feat|lang|rel|time|speaker)\w*"

# Parts of a name that mark a training run's bookkeeping, and its averaged copy of the weights.
OPTIMISER_STATE = (
    r"optim\w*|opt|opt_state\w*|\w+_optim\w*|exp_avg\w*|max_exp_avg_sq|momentum\w*|square_avg"
)
AVERAGED_COPY = r"(?:\w+_)?(?:ema|swa)(?:_\w+)?|shadow\w*|averaged\w*"
# Parts that mark a layer inside the network, which is neither a table nor an output head.
INNER_LAYER = (
    r"(?:weight|bias)_[ih][hr]\w*|\w*(?:att(?:n|ention)|mlp|ffn|feed_forward|lstm|gru|rnn)\w*"
    r"|_flat_weights|weight_integer|\w+_bias(?:es)?"
)
# Parts that mark a linear layer even with no bias. It may be an output head, but is no table.
LINEAR_LAYER = r"(?:fc|linear|dense|classifier)_?\d*"
# What a quantised tensor's companions add to its name, or put in place of `weight`.
QUANTISATION_PARTS = (
    r"(?:weight[._]+)?(?:scales?(?:_inv|_weight|_and_zero)?|scb|absmax|q?zeros?(?:_point)?)"
)
# What libraries call a quantised weight's codes, in place of `weight`.
QUANTISED_CODES = r"qweight|weight_packed|weight\._data|_weight_qdata"
# The library that a tensor's name points to, for a model with no configuration that says so.
QUANTISING_LIBRARIES = {
    ".absmax": "bitsandbytes",
    ".SCB": "bitsandbytes",
    ".qweight": "GPTQ or AWQ",
    ".weight._data": "quanto",
    "._weight_qdata": "torchao",
}

# The end of the name of a tensor that holds further rows, and that of the tensor with the first.
CONTINUED_TENSORS = {
    ".new_embedding": ".embedding",
    ".additional_embedding.weight": ".weight",
    ".additional_fc.weight": ".weight",
    ".additional_fc.bias": ".bias",
}
# Beside one of these tables alone: the row that each token uses, and a factor for each token.
MAPPED_TABLES = (["embeddings"], ["embedding.weight"])
TOKEN_MAPPING_TENSORS = ("mapping", "weights")

# Sections of a configuration that describe the text model, the most specific first.
TEXT_SECTIONS = ("text_config", "llm_config", "language_config", "decoder")
# Architectures that predict tokens from a table, and so tie the two unless they say otherwise.
LANGUAGE_MODEL_ENDINGS = ("CausalLM", "LMHeadModel", "MaskedLM", "ConditionalGeneration")

# Of those, the ones that generate text, and so need to know where to stop.
CAUSAL_ENDINGS = ("CausalLM", "LMHeadModel")
GENERATING_ENDINGS = (*CAUSAL_ENDINGS, "ConditionalGeneration")
NOT_CAUSAL = ("xlm", "xlnet", "flaubert")
# Families that tie the head when a configuration does not say. Older saves leave the key out.
TIED_BY_DEFAULT = (
    r"gpt2|gpt_neo|gpt_bigcode|opt|bloom|xglm|biogpt|gemma\w*|cohere2?|starcoder2|whisper"
    r"|bert|roberta|xlm-roberta|camembert|distilbert|albert|electra|t5|bart|mbart|marian|pegasus"
)
# Families in which `tie_word_embeddings` ties other tensors, and leaves the head apart.
FLAG_IS_NOT_ABOUT_THE_HEAD = ("luke",)
# By `model_type`: how many rows the head lacks by design, for tokens that are never predicted.
HEAD_SHORTFALLS = {
    **dict.fromkeys(("musicgen_decoder", "musicgen_melody_decoder", "moshi", "imagegpt"), 1),
    "mllama_text_model": 8,
    "cpmant": 1024,
}
# How many tokens a model predicts, where its table has more rows to round the size up.
UNPADDED_SIZE_KEY = "unpadded_vocab_size"
# Keys that give the output a vocabulary of its own.
OUTPUT_SIZE_KEYS = (
    "output_vocab_size",
    "decoder_vocab_size",
    "tgt_vocab_size",
    "draft_vocab_size",
    UNPADDED_SIZE_KEY,
)

# By `model_type`: the row of the first position, or None for the row after the padding ID.
POSITION_OFFSETS: dict[str, int | None] = {
    **dict.fromkeys(("roberta", "xlm-roberta", "xlm-roberta-xl", "roberta-prelayernorm")),
    **dict.fromkeys(("camembert", "longformer", "data2vec-text", "ibert", "luke", "xmod", "esm")),
    **dict.fromkeys(("markuplm", "layoutlmv3", "lilt", "prophetnet")),
    **dict.fromkeys(("bart", "mbart", "plbart", "mvp", "opt", "biogpt", "trocr", "mpnet"), 2),
    **dict.fromkeys(("nystromformer", "yoso", "mra"), 2),
}

# Keys that state how many positions a text may have, and names of tables that are not for text.
POSITION_KEYS = ("max_position_embeddings", "n_positions", "max_target_positions", "n_ctx")
OTHER_MODALITIES = r"vision|visual|image|img|video|patch|audio|speech|acoustic|entity"
# These number positions within a table's cell, or stretch their table to the text.
ANY_LENGTH = r"tapas|sam3_lite_text\w*"

# More that number positions from the padding ID: in sinusoids, or in one of several towers.
POSITIONS_FROM_PADDING = (
    r"(?:m2m_100|nllb-moe|xglm|fsmt|speech_to_text|speecht5|seamless_m4t|kosmos[-_]2|altclip|clap"
    r"|bridgetower|evolla|mpnet|trocr)[\w.-]*"
)

# When these are loaded, they zero the padding row, or look for it in other tables too.
LOADS_BY_PADDING_ID = r"funnel|youtu|roc_bert"
# These do not load if eos_token_id in config.json is a list.
ONE_END_TOKEN = (
    r"(?:altclip|canary|chinese_clip|cohere_asr|gradium_phonon_tts|inkling|muse_glimmer_assistant"
    r"|nomic_bert|omniasr|pocket_tts|unispeech.sat|vibevoice)\w*"
)

# These pool a text at its end token. With an eos_token_id of 2, as in older saves, they take the
# highest ID in the text for that token.
POOLS_AT_END_TOKEN = r"(?:clip|clipseg|groupvit|xclip)(?:_text_model)?"
POOLS_AT_HIGHEST_ID = r"(?:owlvit|owlv2|sam3_lite_text)(?:_text_model)?"  # whatever that key says

# A token, or the setting that gives its ID, and what generation takes every later ID for.
STARTS_A_RANGE = (("<|notimestamps|>", "no_timestamps_token_id", "timestamps"),)
# Tokens that a tokenizer's class looks up by these names, whatever its files say.
NAMED_IN_CODE = r"<\|(?:startoftranscript|startofprev|notimestamps|translate|transcribe)\|>"

# A row is multiplied by the square root of the width in these families, or if a flag is set.
ROOT_WIDTH_TYPES = r"(?:recurrent_|t5|vault|pali)?gemma[\w-]*|ctrl"
ROOT_WIDTH_FLAGS = ("scale_embedding", "scale_embeddings", "mup_enabled")
# Or by a number in the configuration. GGUF puts its architecture before a key.
SCALE_KEYS = ("embedding_multiplier", "scale_emb", "embedding_multiplier_scale", "embedding_scale")

# Stored with the weights, but never trained.
BUFFERS = (
    r"\w+_ids|running_(?:mean|var)|num_batches_tracked|inv_freq|attn\.(?:masked_)?bias"
    r"|(?:weight|bias)_integer|\w+_scaling_factor|x_min|x_max"
)

# What a sound model may lack of the one that it was made from. Loaders ignore the first.
IGNORED_ON_LOAD = (
    rf"{BUFFERS}|attention\.(?:masked_)?bias|causal_mask"
    r"|embed_positions\.(?:weights|_float_tensor)|version"
    r"|EncDecAttention\.relative_attention_bias\.weight|relative_position_index|featurizer\.\w+"
)
COMPUTE_POSITIONS = ("marian", "fsmt")  # Only older saves hold their tables of positions.
TASK_HEADS = r"cls|(?:pre_)?classifier|score|qa_outputs|(?!hc_)\w+_head|vocab_\w+|final_logits_bias"
TASK_MODULES = (
    rf"{TASK_HEADS}|encoder|decoder|(?:text|vision)_model|(?:text|visual)_projection|logit_scale"
)
PRETRAINING_ONLY = r"pooler|seq_relationship|sop_classifier|mtp\w*|masked_spec_embed|mask_token"
# The architectures that use the pooler.
POOLING_ENDINGS = (
    "SequenceClassification",
    "MultipleChoice",
    "PreTraining",
    "NextSentencePrediction",
)
# Older names that transformers translates, and the prefixes of wrappers, which it does not strip.
RENAMED_ON_LOAD = (
    (r"\.gamma$", ".weight"),
    (r"\.beta$", ".bias"),
    (r"\.weight_g$", ".parametrizations.weight.original0"),
    (r"\.weight_v$", ".parametrizations.weight.original1"),
)
WRAPPER_PREFIXES = ("module", "_orig_mod", "base_model", "_fsdp_wrapped_module")
# The prefixes that it does strip, besides a family's own name. Each family has one.
BASE_PREFIXES = (
    r"model|transformer|backbone|roberta|bert|vit|vlm|\w*(?:encoder|decoder|_model)|span_predictor"
)

# Settings that change what the same weights compute, and the other files that hold some.
LAYER_COUNT_KEYS = r"(?:^|[._])(?:n_layers?|layers|depth)$"
BEHAVIOUR_KEYS = (
    r"\w*(?:_act|activation|activation_function)|\w*norm_eps(?:ilon)?|\w*_heads|n_head|is_decoder"
    r"|rope_theta|rope_type|rotary_\w+|partial_rotary_factor|position_embedding_type|\w*softcapping"
    r"|scale_(?:embedding|attn_\w+)|\w+_multiplier|num_experts_per_tok|do_layer_norm_before"
    r"|max_seq_length|do_lower_case|similarity_fn_name|prompts\.\w+|default_prompt_name"
    r"|image_(?:mean|std)|do_(?:normalize|rescale)|sampling_rate|truncate_dim|rope_factor"
    r"|\w*intermediate_size|\w*ffn_dim|n_inner|d_ff|d_kv|head_dim|hidden_dim"
)
OLDER_ROPE_TYPES = {"su": "longrope", "mrope": "default"}
# Keys that mean something even if only one of two models states them, each with its usual value.
USUAL_SETTINGS = {
    "rope_theta": 10000,
    "rope_type": "default",
    "default_prompt_name": None,
    "truncate_dim": None,
}
PIPELINE_FILES = (
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "preprocessor_config.json",
)
# Keys that may give the width of what a head takes.
HEAD_INPUT_KEYS = (
    r"(?:^|_)(?:hidden_size|d_model|n_embd|d_embed|(?:emb\w*|proj\w*|hidden)_(?:size|dim)|^dim)$"
)
