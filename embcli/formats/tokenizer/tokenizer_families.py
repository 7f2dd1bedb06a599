"""The tokenizer classes of transformers, as data.

transformers does not run a tokenizer.json as it stands when it knows the model's class: it keeps
the vocabulary and lays that class's own steps over it. To give the same IDs, so does embcli. Each
step is written as tokenizer.json writes it.
"""

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

from embcli.formats.tokenizer.document import Step

Settings = Mapping[str, Any]
# From the settings and SentencePiece's own normaliser, if any: the normalisers and the splitters.
Steps = Callable[[Settings, list[Step]], tuple[list[Step], list[Step]]]


class Family(NamedTuple):
    model: Literal["WordPiece", "BPE", "Unigram"]
    steps: Steps
    tokens: Mapping[str, str]  # default special tokens, by `bos`, `pad` and so on
    # What goes before and after a text: keys of `tokens`, or tokens. None leaves it to the files.
    frame: tuple[tuple[str, ...], tuple[str, ...]] | None = None
    model_options: Mapping[str, Any] = {}
    from_pieces: bool = False  # its vocabulary file is a SentencePiece model
    # Rows that replace the first `pieces_dropped` pieces, and rows after the last piece.
    rows_before: tuple[str, ...] = ()
    pieces_dropped: int = 0
    rows_after: Callable[[Settings], list[str]] = lambda settings: []
    # Settings that change the frame in ways that only a saved tokenizer.json records.
    frame_settings: tuple[str, ...] = ()


def flag(settings: Settings, key: str, default: bool) -> bool:
    value = settings.get(key)
    return value if isinstance(value, bool) else default


def _step(kind: str, **options: object) -> Step:
    return {"type": kind, **options}


def _replace(pattern: str, content: str) -> Step:
    return _step("Replace", pattern={"Regex": pattern}, content=content)


def _byte_level(settings: Settings, use_regex: bool = True) -> Step:
    prefix = flag(settings, "add_prefix_space", False)
    return _step("ByteLevel", add_prefix_space=prefix, trim_offsets=True, use_regex=use_regex)


def _metaspace(scheme: str, split: bool = True) -> Step:
    return _step("Metaspace", replacement="▁", prepend_scheme=scheme, split=split)


def _bert(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    lowercase = flag(settings, "do_lower_case", True)
    normaliser = _step(
        "BertNormalizer",
        clean_text=True,
        handle_chinese_chars=flag(settings, "tokenize_chinese_chars", True),
        strip_accents=flag(settings, "strip_accents", lowercase),
        lowercase=lowercase,
    )
    return [normaliser], [_step("BertPreTokenizer")]


def _gpt2(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    return [], [_byte_level(settings)]


def _neox(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    return [_step("NFC")], [_byte_level(settings)]


def _qwen2(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    words = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
        r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    split = _step("Split", pattern={"Regex": words}, behavior="Isolated", invert=False)
    return [_step("NFC")], [split, _byte_level(settings, use_regex=False)]


def _clip(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    words = r"<\|(?:start|end)oftext\|>|'s|'t|'re|'ve|'m|'ll|'d|\p{L}+|\p{N}|[^\s\p{L}\p{N}]+"
    split = _step("Split", pattern={"Regex": words}, behavior="Removed", invert=True)
    return [_step("NFC"), _replace(r"\s+", " "), _step("Lowercase")], [split, _byte_level({})]


def _t5(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    return own, [_step("WhitespaceSplit"), _metaspace("always")]


def _words(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    scheme = "always" if flag(settings, "add_prefix_space", True) else "never"
    return own, [_step("WhitespaceSplit"), _metaspace(scheme)]


def _albert(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    first = [_replace("``|''", '"')]
    if not flag(settings, "keep_accents", False):
        first += [_step("NFKD"), _step("StripAccents")]
    if flag(settings, "do_lower_case", True):
        first.append(_step("Lowercase"))
    return _words(settings, first + own)


def _deberta2(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    strip = _step("Strip", strip_left=False, strip_right=True)
    normalisers = [_step("Lowercase")] if flag(settings, "do_lower_case", False) else []
    if own:
        normalisers += [*own, strip, _replace(" {2,}", " ")]
    else:
        normalisers += [_replace(r"\s{2,}|[\n\r\t]", " "), _step("NFC"), strip]
    splitters = [_metaspace("always" if flag(settings, "add_prefix_space", True) else "first")]
    if flag(settings, "split_by_punct", False):
        splitters.insert(0, _step("Punctuation", behavior="Isolated"))
    return normalisers, splitters


def _llama(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    scheme = "always" if flag(settings, "legacy", False) else "first"
    return [], [_metaspace(scheme if flag(settings, "add_prefix_space", True) else "never", False)]


def _gemma(settings: Settings, own: list[Step]) -> tuple[list[Step], list[Step]]:
    return [_replace(" ", "▁")], []


def _sentinels(settings: Settings) -> list[str]:
    count = settings.get("extra_ids")
    count = min(count, 100_000) if type(count) is int else 100
    return [f"<extra_id_{number}>" for number in reversed(range(count))]


_BRACKETS = {"unk": "[UNK]", "sep": "[SEP]", "pad": "[PAD]", "cls": "[CLS]", "mask": "[MASK]"}
_ANGLES = {"bos": "<s>", "eos": "</s>", "unk": "<unk>"}
_FAIRSEQ = {**_ANGLES, "sep": "</s>", "pad": "<pad>", "cls": "<s>", "mask": "<mask>"}
_END_OF_TEXT = dict.fromkeys(("bos", "eos", "unk"), "<|endoftext|>")
_CLS_SEP, _BOS_EOS = (("cls",), ("sep",)), (("bos",), ("eos",))
_BYTE_FALLBACK = {"fuse_unk": True, "byte_fallback": True}

BERT = Family("WordPiece", _bert, _BRACKETS, _CLS_SEP)
GPT2 = Family("BPE", _gpt2, _END_OF_TEXT)
ROBERTA = Family("BPE", _gpt2, _FAIRSEQ, _CLS_SEP)

# By class name, less `Tokenizer`. Then the model types that use the class when no file names one.
_FAMILIES: tuple[tuple[str, str, Family], ...] = (
    (
        "Bert DistilBert Electra MobileBert SqueezeBert ConvBert LayoutLM Lxmert "
        "DPRQuestionEncoder DPRContextEncoder",
        "bert distilbert electra mobilebert squeezebert convbert layoutlm lxmert dpr ernie "
        "megatron-bert nomic_bert blip git vilt visual_bert chinese_clip align flava",
        BERT,
    ),
    ("MPNet", "mpnet", Family("WordPiece", _bert, {**_FAIRSEQ, "unk": "[UNK]"}, _CLS_SEP)),
    ("GPT2 CodeGen", "gpt2 gpt_neo gptj opt phi codegen starcoder2", GPT2),
    (
        "Roberta Bart Longformer LED Mvp",
        "roberta bart longformer led mvp ibert data2vec-text roberta-prelayernorm clap",
        ROBERTA,
    ),
    (
        "GPTNeoX",
        "gpt_neox mamba mamba2 mpt olmo olmoe rwkv",
        Family("BPE", _neox, {**_END_OF_TEXT, "pad": "<|padding|>"}, ((), ())),
    ),
    (
        "Qwen2",
        "qwen2 qwen2_moe qwen3 qwen3_moe",
        Family("BPE", _qwen2, dict.fromkeys(("eos", "unk", "pad"), "<|endoftext|>")),
    ),
    (
        "Whisper",
        "whisper",
        GPT2._replace(
            frame=(("<|startoftranscript|>", "<|notimestamps|>"), ("eos",)),
            frame_settings=("language", "task", "predict_timestamps"),
        ),
    ),
    (
        "CLIP",
        "clip clipseg owlvit owlv2 xclip",
        Family(
            "BPE",
            _clip,
            {**_END_OF_TEXT, "bos": "<|startoftext|>", "pad": "<|endoftext|>"},
            _BOS_EOS,
            {"end_of_word_suffix": "</w>", "unk_token": "<|endoftext|>"},
        ),
    ),
    (
        "T5 MT5",
        "t5 mt5 switch_transformers",
        Family(
            "Unigram",
            _t5,
            {"eos": "</s>", "unk": "<unk>", "pad": "<pad>"},
            ((), ("eos",)),
            from_pieces=True,
            rows_after=_sentinels,
        ),
    ),
    (
        "XLMRoberta",
        "xlm-roberta xmod",
        Family(
            "Unigram",
            _words,
            _FAIRSEQ,
            _BOS_EOS,
            from_pieces=True,
            rows_before=("<s>", "<pad>", "</s>", "<unk>"),
            pieces_dropped=3,
            rows_after=lambda settings: ["<mask>"],
        ),
    ),
    (
        "Camembert",
        "camembert",
        Family(
            "Unigram",
            _words,
            _FAIRSEQ,
            _BOS_EOS,
            from_pieces=True,
            rows_before=("<s>NOTUSED", "<pad>", "</s>NOTUSED", "<unk>", "<unk>NOTUSED"),
            pieces_dropped=1,
            rows_after=lambda settings: ["<mask>"],
        ),
    ),
    (
        "Albert",
        "albert",
        Family(
            "Unigram",
            _albert,
            {**_BRACKETS, "unk": "<unk>", "pad": "<pad>"},
            _CLS_SEP,
            from_pieces=True,
        ),
    ),
    ("DebertaV2", "deberta-v2", Family("Unigram", _deberta2, _BRACKETS, _CLS_SEP, {}, True)),
    ("Llama", "", Family("BPE", _llama, _ANGLES, None, _BYTE_FALLBACK, from_pieces=True)),
    (
        "Gemma",
        "gemma gemma2 gemma3 gemma3_text gemma3n gemma3n_text recurrent_gemma",
        Family(
            "BPE",
            _gemma,
            {"bos": "<bos>", "eos": "<eos>", "unk": "<unk>", "pad": "<pad>", "mask": "<mask>"},
            model_options={**_BYTE_FALLBACK, "unk_token": "<unk>"},
            from_pieces=True,
        ),
    ),
)
BY_CLASS = {name: family for names, _, family in _FAMILIES for name in names.split()}
BY_MODEL_TYPE = {name: family for _, types, family in _FAMILIES for name in types.split()}

# Model types whose tokenizer.json runs as it stands, whatever class the files name.
AS_THEY_STAND = (
    r"(?:mi[sx]tral|ministral|pixtral|granite|glm|olmo[23_]|phi3|phimoe|llava|modernbert|minicpm"
    r"|internlm|ernie4|molmo|nemotron|jamba|stablelm|persimmon|gpt_bigcode|umt5|smolvlm).*"
)
# Model types whose own class is used, whatever class the files name.
ALWAYS_THEIR_OWN = ("qwen2",)
# The same, with those whose class is not described here.
IGNORES_THE_CLASS = "|".join([*ALWAYS_THEIR_OWN, r"qwen3_5\w*|qwen4_exp|siglip2"])
