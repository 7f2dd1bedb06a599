"""One way to run each command on a source whose table has at least the ID 0."""

from tests.support import SAMPLES


def command_lines(source, folder, token="cat"):
    """By name, with variants that give other columns or keys. `folder` takes their files."""
    pairs, tagged = folder / "pairs.tsv", folder / "tagged.txt"
    pairs.write_text(f"{token}\tthe\t1\n{token}\tsat\t2\nthe\tsat\t4\n", encoding="utf-8")
    tagged.write_text(f"{token}\tA\n\n{token}\tA\n{token}\tB\n", encoding="utf-8")
    out = ["-o", folder / "out.safetensors", "--force"]
    picture = ["-o", folder / "out.svg", "--force"]
    return {
        "lookup": ["lookup", source, 0, 0],
        "lookup --pool": ["lookup", source, 0, "--pool", "mean"],
        "show-table": ["show-table", source, "--norm", "--sort", "norm"],
        "padding": ["padding", source, "--padding-idx", 0],
        "compare-onehot": ["compare-onehot", source],
        "build": ["build", source, *out],
        "build --init-from": ["build", SAMPLES / "vocab.txt", "--init-from", source, *out],
        "info": ["info", source, "--stats"],
        "convert": ["convert", source, *out],
        "neighbors": ["neighbors", source, 0, "--metric", "euclidean"],
        "neighbors by cosine": ["neighbors", source, 0],
        "similarity": ["similarity", source, 0, 0, "--metric", "dot"],
        "evaluate": ["evaluate", source, pairs],
        "usage": ["usage", source, tagged],
        "check": ["check", source],
        "diff": ["diff", source, source],
        "diff with another": ["diff", source, "random:3", "--dim-b", 2],
        "history": ["history", source, source, source],
        "history --rows": ["history", source, source, "--rows", 0, "--remove-drift"],
        **{
            f"plot {kind}": ["plot", source, "--kind", kind, *picture]
            for kind in ("pca", "heatmap", "norms", "similarity")
        },
        "trace": ["trace", source],
        "trace transformer": ["trace", source, "--arch", "transformer"],
        "train": ["train", source, tagged, "--epochs", 1, *out],
    }
