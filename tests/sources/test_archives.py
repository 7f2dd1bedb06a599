import bz2
import contextlib
import gzip
import io
import lzma
import random
import tarfile
import zipfile
from functools import partial

import numpy as np
import pytest

from embcli import EmbcliError, open_table
from embcli.core.options import OpenOptions
from embcli.formats.archives import unpacking
from embcli.sources.archives import unpack
from embcli.storage.blob import MemoryBlob
from tests.formats.word_support import load, settled

TEXT = b"2 2\nfig 1 2\nyam 3 4\n"
OTHER = b"nut 5 6\n"
FIG_YAM = (["fig", "yam"], [[1, 2], [3, 4]], [])


def zipped(members, method=zipfile.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(data), tarfile.DIRTYPE if name[-1] == "/" else info.type
            archive.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def zip_of_one(data, method=zipfile.ZIP_DEFLATED):
    return zipped({"v.txt": data}, method)


PACKERS = {
    "gzip": gzip.compress,
    "bz2": bz2.compress,
    "xz": partial(lzma.compress, preset=0),
    "zip": zip_of_one,
    "stored zip": partial(zip_of_one, method=zipfile.ZIP_STORED),
    "bz2 zip": partial(zip_of_one, method=zipfile.ZIP_BZIP2),
    "lzma zip": partial(zip_of_one, method=zipfile.ZIP_LZMA),
    "tar.gz": lambda data: gzip.compress(tarred({"v.txt": data})),
    "gzip in zip": lambda data: zip_of_one(gzip.compress(data)),
}
every_packer = pytest.mark.parametrize("pack", PACKERS.values(), ids=PACKERS)


def unpacked(data, **options):
    blob = unpack(MemoryBlob(data, "x"), OpenOptions(**options))
    return blob.read(0, blob.size)


@every_packer
def test_an_archive_is_known_by_its_content(write, cache_dir, pack):
    assert load(write("vectors.txt", pack(TEXT))) == FIG_YAM
    assert not cache_dir.exists()


def zstandard(data):
    import pyarrow

    return pyarrow.compress(data, "zstd", asbytes=True)


def test_zstandard_that_is_cut_short_is_refused():
    data = zstandard(TEXT)
    for size in range(4, len(data)):
        with pytest.raises(EmbcliError, match="cut short"):
            unpacked(data[:size])


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress, zstandard])
def test_streams_end_to_end(pack):
    first, second = pack(TEXT), pack(OTHER)
    assert unpacked(first + second) == TEXT + OTHER
    with pytest.raises(EmbcliError, match="damaged or cut short"):
        unpacked(first + b"?" + second[1:])


@every_packer
def test_damage_never_passes_for_other_data(pack):
    data, generator = pack(TEXT), random.Random(0)
    for size in range(10, len(data)):
        with pytest.raises(EmbcliError, match="cut short"):
            unpacked(data[:size])
    for place in list(range(10, len(data))) * 3:
        changed = data[:place] + bytes([generator.randrange(256)]) + data[place + 1 :]
        with contextlib.suppress(EmbcliError):
            assert unpacked(changed) == TEXT


@pytest.mark.parametrize("archive", [zipped, tarred])
def test_several_members_are_listed_and_chosen(write, archive):
    path = write("a", archive({"d/": b"", "d/a.txt": TEXT, "d/b.txt": OTHER, "README.md": b"Hi"}))
    with pytest.raises(EmbcliError, match=r"2 files: 'd/a\.txt' and 'd/b\.txt'\n.*member="):
        load(path)
    assert load(path, member="d/a.txt") == FIG_YAM
    assert load(path, member="b.txt")[0] == ["nut"]
    with pytest.raises(EmbcliError, match=r"no single member 'c\.txt'"):
        load(path, member="c.txt")


@pytest.mark.parametrize("archive", [zipped, tarred])
def test_paperwork_is_passed_over_and_names_are_not_paths(write, tmp_path, archive):
    extras = {"__MACOSX/._v": b"?", "LICENSE": b"?", "d/readme.txt": b"?", ".DS_Store": b"?"}
    path = write("in/a", archive({"../v.txt": TEXT, **extras}))
    assert load(path) == FIG_YAM
    assert [file for file in tmp_path.rglob("*") if file.is_file()] == [path]


def test_a_member_must_exist():
    with pytest.raises(EmbcliError, match="member= can have no effect"):
        unpacked(gzip.compress(TEXT), member="v.txt")
    with pytest.raises(EmbcliError, match=r"no single member 'w'; it holds 1 file: 'v\.txt'"):
        unpacked(zip_of_one(TEXT), member="w")
    with pytest.raises(EmbcliError, match="no files in it"):
        unpacked(zipped({}))


def test_what_only_looks_like_an_archive_is_left_alone():
    arrays = io.BytesIO()
    np.savez(arrays, weight=np.eye(2))
    safetensors = (0x8B1F).to_bytes(8, "little") + b"{}"
    for data in (b"BZh\nBZh9\n", b"BZh91\nfig\n", arrays.getvalue(), safetensors):
        assert unpacked(data) == data


def test_a_large_archive_is_unpacked_once(write, cache_dir):
    rows = "".join(f"w{place} {place} 0.5\n" for place in range(150_000))
    path = settled(write("v.gz", gzip.compress(rows.encode(), 1)))
    assert open_table(path).lookup(["w149999"]).tolist() == [[149_999, 0.5]]
    entries = {entry: entry.stat().st_ino for entry in cache_dir.iterdir()}
    assert sorted(entry.name.partition("-")[0] for entry in entries) == ["unpacked", "word"]
    assert open_table(path).lookup(["w7"]).tolist() == [[7, 0.5]]
    assert {entry: entry.stat().st_ino for entry in cache_dir.iterdir()} == entries


@pytest.mark.parametrize("kind", [kind for kind in PACKERS if kind != "stored zip"])
def test_a_bomb_is_refused(kind, monkeypatch):
    monkeypatch.setattr(unpacking, "_ANY_RATIO_BYTES", 3 << 20)
    with pytest.raises(EmbcliError, match="past the limit on decompressed size"):
        unpacked(PACKERS[kind](bytes(4 << 20)))


def test_nesting_is_limited():
    data = TEXT
    for _ in range(5):
        assert unpacked(data) == TEXT
        data = gzip.compress(data)
    with pytest.raises(EmbcliError, match="archives inside archives"):
        unpacked(data)
