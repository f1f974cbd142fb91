import os
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdsformat import (
    CorruptDataError,
    LocalDataset,
    MDSError,
    NotFoundError,
    RandomAccessDataset,
    StreamingDataLoader,
    StreamingDataset,
    UnsafeDataError,
    verify,
)
from mdsformat.format.compression import EXTENSIONS, compress
from tests.support import edit_index, stored_ids, write, write_ids

READERS = {
    "iterate": lambda path: list(StreamingDataset(local=path, shuffle=True)),
    "index": lambda path: [LocalDataset(path)[i] for i in range(30)],
    "workers": lambda path: list(StreamingDataLoader(StreamingDataset(local=path), batch_size=4, num_workers=1)),
    "verify": verify,
}
DAMAGE = {
    "cut": lambda data: data[:-1],
    "empty": lambda data: b"",
    "count": lambda data: b"\xff" * 4 + data[4:],
    "offset": lambda data: data[:8] + b"\xff" * 4 + data[12:],
    "text": lambda data: data[:-1] + b"\xff",
    "length": lambda data: data[:-60] + b"\x07" + data[-59:],
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_shard_is_named_even_without_hashes(tmp_path, reader, damage):
    shard = write_ids(tmp_path, 30, hashes=[]) / "shard.00001.mds"
    shard.write_bytes(DAMAGE[damage](shard.read_bytes()))
    with pytest.raises(CorruptDataError, match=r"shard\.00001\.mds"):
        READERS[reader](tmp_path)


@pytest.mark.parametrize("count", [30, 30_000])
def test_one_changed_letter_is_caught_by_default_even_after_a_clean_read(tmp_path, count):
    shard = write_ids(tmp_path, count, per_shard=count) / "shard.00000.mds"
    assert stored_ids(tmp_path) == list(range(count))
    shard.write_bytes(shard.read_bytes().replace(b"sample 00000007", b"simple 00000007"))
    with pytest.raises(CorruptDataError, match=r"shard\.00000\.mds: its xxh3_64"):
        stored_ids(tmp_path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda i: i["shards"][0]["raw_data"].update(basename="/etc/passwd"), "inside the dataset"),
        (lambda i: i["shards"][0]["raw_data"].update(basename="a/../../x"), "inside the dataset"),
        (lambda i: i["shards"][0].update(samples=-1), "samples"),
        (lambda i: i["shards"][0].update(samples=10**6), "cannot hold"),
        (lambda i: i["shards"][0].update(column_sizes=[8]), "line up"),
        (lambda i: i["shards"][0].update(format="csv"), "'csv' format"),
        (lambda i: i.update(shards=[{"format": "json", "columns": {}}]), "'json' format"),
        (lambda i: i.update(version=3), "version 3"),
        (lambda i: i.pop("shards"), "shards"),
    ],
)
def test_a_bad_index_is_named(tmp_path, change, message):
    edit_index(write_ids(tmp_path, 3), change)
    with pytest.raises(CorruptDataError, match=f"index.json.*{message}"):
        RandomAccessDataset(tmp_path)


def test_a_missing_shard_or_a_pipe_in_its_place_is_an_error(tmp_path):
    (shard := write_ids(tmp_path, 30) / "shard.00002.mds").unlink()
    for _ in range(2):
        with pytest.raises(NotFoundError, match=r"shard\.00002\.mds"):
            stored_ids(tmp_path)
        with suppress(FileExistsError):
            os.mkfifo(shard)


@pytest.mark.parametrize("codec", EXTENSIONS)
def test_data_that_inflates_past_its_declared_size_is_refused(tmp_path, codec):
    assert stored_ids(write_ids(tmp_path, 5, compression=codec, hashes=[])) == list(range(5))
    (tmp_path / f"shard.00000.mds.{codec}").write_bytes(bomb := b"".join(compress(codec, [bytes(3 << 20)])))
    edit_index(tmp_path, lambda index: index["shards"][0]["zip_data"].update(bytes=len(bomb)))
    with pytest.raises(CorruptDataError, match=f"shard.00000.mds.{codec}.*inflates past"):
        stored_ids(tmp_path)


@pytest.mark.parametrize("encoding", ["pkl", "list[pkl]", "optional[list[pkl]]"])
@pytest.mark.parametrize(
    "kind", [RandomAccessDataset, LocalDataset, lambda path, **k: StreamingDataset(local=path, **k)]
)
def test_pickles_need_consent(tmp_path, encoding, kind):
    write(tmp_path, {"x": encoding, "y": "int"}, [{"x": [{1}], "y": 2}])
    with pytest.raises(UnsafeDataError, match=r"index\.json.*allow_unsafe_types"):
        kind(tmp_path)
    assert kind(tmp_path, allow_unsafe_types=True)[0] == {"x": [{1}], "y": 2}
    assert kind(tmp_path, columns=["y"])[0] == {"y": 2}


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    columns = {"a": "ndarray", "b": "list[str]", "c": "json", "d": "int16", "e": "msgpack", "f": "timestamp"}
    sample = {"a": np.eye(2), "b": ["x", "yz"], "c": [1.5], "d": 3, "e": {1: (2,)}, "f": np.datetime64(1, "s")}
    folder = write(tmp_path_factory.mktemp("varied"), columns, [sample] * 3, hashes=[])
    return folder, {name: (folder / name).read_bytes() for name in ("shard.00000.mds", "index.json")}


@given(st.sampled_from(["shard.00000.mds", "index.json"]), st.dictionaries(st.integers(0, 999), st.integers(0, 255)))
def test_any_changed_bytes_give_every_sample_or_one_of_our_errors(varied, name, changes):
    folder, originals = varied
    for each, original in originals.items():
        data = bytearray(original)
        for at, byte in list(changes.items())[:3] if each == name else ():
            data[at % len(data)] = byte
        (folder / each).write_bytes(data)
    with suppress(MDSError):
        assert len(list(RandomAccessDataset(folder))) == 3


def test_offsets_that_are_overwritten_under_a_reader_are_named_in_a_large_block(tmp_path):
    dataset = RandomAccessDataset(write_ids(tmp_path, 200, per_shard=1000))
    assert len(dataset[:]) == 200
    with open(tmp_path / "shard.00000.mds", "r+b") as file:
        file.seek(4)
        file.write(b"\xff" * 4)
    with pytest.raises(CorruptDataError, match=r"shard\.00000\.mds, sample 0 "):
        dataset[:]
