"""An ordinary mistake past each limit, at its real size, under a cap of 2 GB on memory."""

import bz2
import gzip
import json
import lzma
import struct
import zlib

import pytest

from embcli.core import limits
from tests.support import SAMPLES, TINY, run, spawn

resource = pytest.importorskip("resource", reason="needs POSIX limits")

VECTORS, IMAGE = SAMPLES / "vectors.txt", SAMPLES / "shapes.png"
MIB, TRILLION = 1 << 20, 10**12


def capped(*arguments, stdin=b""):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2_000_000_000, 2_000_000_000))

    return spawn(*arguments, stdin=stdin, preexec_fn=cap)


def past(limit):
    return f"past the limit on {limit.name}, {limit.most:,} {limit.unit}"


def rows(separator):
    return b"".join(b"w%d 0.5 1.5\n" % row for row in range(200)).replace(b" ", separator)


def long_line():
    return b"a" * (limits.LINE_BYTES.most + 8 * MIB)


def long_token():
    return b"a" * (limits.TOKEN_BYTES.most + 1)


def safetensors(height, length=None):
    tensor = {"dtype": "F32", "shape": [height, 2], "data_offsets": [0, 8 * height]}
    header = json.dumps({"weight": tensor}).encode()
    return struct.pack("<Q", length or len(header)) + header + bytes(16)


def npy(height):
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (%d, 2)}\n" % height
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(16)


def json_rows(token, count=2):
    return b'{"token": "%s", "vector": [0.5, 1.5]}\n' % token * count


def parquet(token, width):
    import pyarrow as pa
    import pyarrow.parquet as pq

    file = pa.BufferOutputStream()
    pq.write_table(pa.table({"token": [token], "vector": [[0.5] * width]}), file)
    return file.getvalue().to_pybytes()


def png(side):
    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (header, b"IDAT", b"IEND")))


FILES = {
    "one line": (limits.LINE_BYTES, long_line),
    "a line of GloVe": (limits.LINE_BYTES, lambda: rows(b" ") + long_line() + b" 1 2\n"),
    "a line of word2vec": (limits.LINE_BYTES, lambda: b"201 2\n" + rows(b" ") + long_line()),
    "a line of CSV": (limits.LINE_BYTES, lambda: rows(b",") + long_line() + b",1,2\n"),
    "a token in a list": (limits.TOKEN_BYTES, lambda: b"b\n" + long_token()),
    "a token in JSON": (limits.TOKEN_BYTES, lambda: b'{"%s": 0}' % long_token()),
    "a token in GloVe": (limits.TOKEN_BYTES, lambda: rows(b" ") + long_token() + b" 1 2\n"),
    "a token in TSV": (limits.TOKEN_BYTES, lambda: rows(b"\t") + long_token() + b"\t1\t2\n"),
    "a line of JSONL": (limits.LINE_BYTES, lambda: json_rows(b"a") + json_rows(long_line(), 1)),
    "a token in JSONL": (limits.TOKEN_BYTES, lambda: json_rows(long_token())),
    "a token in Parquet": (limits.TOKEN_BYTES, lambda: parquet(long_token(), 2)),
    "the width of Parquet": (limits.WIDTH, lambda: parquet(b"a", limits.WIDTH.most + 1)),
    "nested JSON": (limits.JSON_DEPTH, lambda: b'{"a":' * 100_000),
    "a header": (limits.HEADER_BYTES, lambda: safetensors(2, TRILLION)),
    "a stated width": (limits.WIDTH, lambda: b"2 %d\na 1 2\n" % TRILLION),
    "a line of numbers": (limits.WIDTH, lambda: b"a" + b" 0.5" * (2 * MIB) + b"\n"),
    "an ID": (limits.TOKEN_ID, lambda: b'{"a": 0, "b": %d}' % TRILLION),
    "tensors": (limits.TENSORS, lambda: b"GGUF" + struct.pack("<IQQ", 3, TRILLION, 1) + bytes(99)),
    "gzip": (limits.UNPACKED_RATIO, lambda: gzip.compress(bytes(4 * MIB)) * 1000),
    "bz2": (limits.UNPACKED_RATIO, lambda: bz2.compress(bytes(4 * MIB)) * 1000),
    "xz": (limits.UNPACKED_RATIO, lambda: lzma.compress(bytes(4 * MIB), preset=0) * 1000),
}


@pytest.mark.parametrize("name", FILES)
def test_a_file_past_a_limit(write, cache_dir, name):
    limit, content = FILES[name]
    path = write("source", content())
    result = capped("lookup", path, 0)
    path.unlink()
    result.fails(str(path), past(limit))
    assert not list(cache_dir.glob("*"))


@pytest.mark.parametrize(
    ("content", "fragment"),
    [
        (b"%d 2\na 1 2\n" % TRILLION, "promises 1,000,000,000,000 rows"),
        (b"%d 2\na " % TRILLION + struct.pack("<2f", 1, 1), "promises 1,000,000,000,000 rows"),
        (safetensors(TRILLION), "cut short"),
        (npy(TRILLION), "cut short"),
    ],
    ids=["text", "binary", "safetensors", "npy"],
)
def test_a_header_that_claims_a_trillion_rows(write, content, fragment):
    capped("lookup", write("source", content), 0).fails(fragment)


@pytest.mark.parametrize(
    ("arguments", "limit"),
    [
        (["lookup", TINY, 0, "--dim", 10**9], limits.FRESH_VALUES),
        (["lookup", "random:10000000000", 0], limits.FRESH_VALUES),
        (["lookup", "random:1", 0, "--dim", 10**9], limits.WIDTH),
        (["padding", TINY, "--length", 10**10], limits.BATCH_ITEMS),
        (["padding", TINY, "--length", 4_000_000], limits.EXPLAINED_ITEMS),
        (["trace", TINY, "--tags", 10**9], limits.LAYER_VALUES),
        (["patches", IMAGE, "--size", 10**6], limits.TORCH_VALUES),
    ],
)
def test_an_option_past_a_limit(arguments, limit):
    capped(*arguments).fails(past(limit))


@pytest.mark.parametrize("arguments", [["lookup", VECTORS], ["neighbors", VECTORS, "--vectors"]])
def test_a_line_on_standard_input(arguments):
    capped(*arguments, stdin=long_line()).fails("standard input, line 1", past(limits.LINE_BYTES))


@pytest.mark.parametrize("side", [10_001, 100_000])
def test_an_image(write, side):
    capped("patches", write("large.png", png(side))).fails(past(limits.IMAGE_PIXELS))


def test_the_decompressed_size(write, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKED_BYTES", limits.UNPACKED_BYTES._replace(most=1000))
    run("info", write("v.gz", gzip.compress(rows(b" ")))).fails(past(limits.UNPACKED_BYTES))


def test_what_just_fits_is_read(write):
    token = long_token()[1:]
    assert run("lookup", write("vocab.txt", b"b\n" + token), 1).tsv()[1][3] == token.decode()
    found = capped("neighbors", VECTORS, 1, "-k", TRILLION, "--within", 5).tsv()
    assert 1 < len(found) <= 6
