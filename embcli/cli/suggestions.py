"""What to say about an option that the command does not have."""

from difflib import SequenceMatcher

from embcli.core.wording import listed

# What torch, transformers and other programs call these options.
_OTHER_NAMES = {
    "--dim": ("embedding-dim", "embed-dim", "emb-dim", "hidden-size", "d-model", "width", "dims"),
    "--padding-idx": ("pad-idx", "pad-id", "pad-token-id", "padding", "padding-index"),
    "--pool": ("mode", "pooling"),
    "--lr": ("learning-rate",),
    "--lowercase": ("lower", "uncased", "do-lower-case"),
    "--format": ("f", "json", "jsonl", "csv", "tsv", "markdown", "output-format"),
    "--output": ("out", "save"),
    "--force": ("f", "overwrite"),
    "--seed": ("random-state", "manual-seed"),
    "--limit": ("n", "head", "top"),
    "-k": ("n", "top", "top-k", "topk", "topn", "k", "limit"),
    "--top": ("n", "k", "top-k", "limit"),
}
_ROW_COUNT = ("num-embeddings", "vocab-size", "n-vocab", "num-rows")


def advice_for(unknown: str, options: list[str], command: str) -> str:
    name = unknown.lstrip("-").replace("_", "-").lower()
    if name in _ROW_COUNT:
        return "The source gives the number of rows: write nn.Embedding(4, 5) as random:4x5."
    meant = [flag for flag in options if name in _OTHER_NAMES.get(flag, ())]
    long_options = [flag for flag in options if flag.startswith("--")]
    if not meant and name[:1].isalpha():
        meant = [flag for flag in long_options if flag[2:] == name]
        meant = meant or [flag for flag in long_options if flag[2:].startswith(name)]
    if not meant and unknown.startswith("--"):
        likeness = {flag: SequenceMatcher(None, name, flag[2:]).ratio() for flag in long_options}
        best = max(likeness.values(), default=0)
        meant = [flag for flag, ratio in likeness.items() if ratio == best >= 0.7]
    guess = f"Did you mean {listed(sorted(meant), 6, 'or')}? " if meant else ""
    if not unknown.startswith("--"):
        return f"{guess}Put -- before items that start with a dash."
    return f"{guess}See `{command} --help`."
