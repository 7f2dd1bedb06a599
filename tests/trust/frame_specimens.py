"""Small data frames, and the rarer kinds of text, for the fuzzer."""

import base64
import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import feather

SOURCES = """
    frame.parquet columns.parquet frame.feather frame.arrow frame.jsonl rows.json arrays.csv
    ranks.tiktoken printed.txt line.txt keras.json counted.txt pasted.txt
""".split()  # noqa: SIM905


def make_all(folder, tokens, values):
    lists = pa.table({"token": tokens, "vector": list(values), "year": range(len(tokens))})
    columns = pa.table({"word": tokens, **{f"e{at}": each for at, each in enumerate(values.T)}})
    # With no compression and no checksums, damage reaches the parser.
    bare = {"compression": "none", "write_statistics": False, "store_schema": False}
    pq.write_table(lists, folder / "frame.parquet", row_group_size=4, **bare)
    pq.write_table(columns, folder / "columns.parquet", **bare | {"compression": "snappy"})
    feather.write_feather(lists, folder / "frame.feather")
    with pa.ipc.new_stream(folder / "frame.arrow", lists.schema) as writer:
        writer.write_table(lists, 4)
    ids = {token: row for row, token in enumerate(tokens)}
    keras = {"class_name": "Tokenizer", "config": {"word_index": json.dumps(ids)}}
    ranks = (f"{base64.b64encode(token.encode()).decode()} {row}\n" for token, row in ids.items())
    texts = {
        "frame.jsonl": "".join(f"{json.dumps(row)}\n" for row in lists.to_pylist()),
        "rows.json": json.dumps(columns.to_pylist()),
        "arrays.csv": pd.DataFrame({"name": tokens, "embedding": list(values)}).to_csv(),
        "ranks.tiktoken": "".join(ranks),
        "printed.txt": repr(ids),
        "line.txt": ", ".join(tokens),
        "keras.json": json.dumps(keras),
        "counted.txt": f"{len(ids)}\n" + "".join(f"{key}\t{row}\n" for key, row in ids.items()),
        "pasted.txt": repr(values),
        "years.csv": "Films;\n;\ntoken;year\n" + "".join(f'"{token}";1995\n' for token in tokens),
    }
    for name, text in texts.items():
        (folder / name).write_text(text, encoding="utf-8")
