import io
import os
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image

import mdsformat
from benchmarks.servers import seaweed
from mdsformat.encodings.arrays import NUMBER_TYPES
from tests.support import files, ids, same, stored_ids, write, write_ids
from tests.test_examples import gpt2, tokenise_with_a_kill

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def streaming():
    import streaming

    streaming.base.util.clean_stale_shared_memory()
    return streaming


def sample(i):
    image, jpeg = Image.fromarray(np.full((8, 6, 3), i, "uint8")), io.BytesIO()
    image.save(jpeg, "JPEG")
    return {
        **{name: np.dtype(name).type(i) for name in NUMBER_TYPES},
        "bytes": bytes(i),
        "str": "é" * i,
        "int": -i,
        "str_int": 10**i,
        "str_float": i / 3,
        "str_decimal": Decimal(i),
        "pkl": {i},
        "ndarray": np.ones((i * 9 + 1, 2), "float16"),
        "ndarray:int8": np.arange(i + 1, dtype="int8"),
        "ndarray:uint16:2,3": np.full((2, 3), i, "uint16"),
        "pil": image,
        "png": image,
        "jpeg": image,
        **{f"list[{name}]": [image] * (i % 3) for name in ("pil", "png", "jpeg")},
        **{name: [jpeg.getvalue()] * 2 for name in ("jpeg_array", "jpegarray")},
    }


def comparable(value):
    if isinstance(value, Image.Image):
        return type(value), value.mode, value.size, value.tobytes()
    return [comparable(item) for item in value] if isinstance(value, list) else value


@pytest.mark.parametrize("compression", [None, "zstd", "zstd:7", "gz", "bz2", "br:3", "snappy"])
@pytest.mark.parametrize("with_json", [False, True])
def test_each_reads_the_other_and_the_bytes_agree(tmp_path, streaming, compression, with_json):
    extra = {"json": [1, 1.0, float("nan"), "é\ud800", 10**30, {"a": []}]} if with_json else {}
    rows = [sample(i) | extra for i in range(40)]
    options = {"columns": {name: name for name in rows[0]}, "compression": compression, "size_limit": "32kb"}
    for library, name in ((mdsformat, "ours"), (streaming, "theirs")):
        with library.MDSWriter(out=str(tmp_path / name), hashes=["sha1", "xxh64"], **options) as writer:
            for row in rows:
                writer.write(row)
    if not with_json:
        raw = [
            [info.raw_data for info in mdsformat.LocalDataset(tmp_path / n, columns=[]).shards]
            for n in ("ours", "theirs")
        ]
        assert raw[0] == raw[1]
        assert compression or files(tmp_path / "ours") == files(tmp_path / "theirs")
    ours = mdsformat.StreamingDataset(local=tmp_path / "theirs", allow_unsafe_types=True)
    theirs = streaming.StreamingDataset(local=str(tmp_path / "ours"), batch_size=1, allow_unsafe_types=True)
    for a, b in zip(ours, theirs, strict=True):
        assert same({k: comparable(v) for k, v in a.items()}, {k: comparable(v) for k, v in b.items()})


@pytest.mark.parametrize("algorithm", ["py1e", "py1br"])
def test_the_shuffle_mixes_at_least_as_well_for_the_same_shards_in_use(tmp_path, streaming, algorithm):
    def quality(order):
        """The most shards that are in use at once, and the mean number of shards in a batch."""
        shards = np.array(order) // 200
        spans = [(at[0], at[-1]) for at in (np.flatnonzero(shards == shard) for shard in range(100))]
        in_use = max(sum(a <= start <= b for a, b in spans) for start, _ in spans)
        return in_use, np.mean([len(set(batch)) for batch in shards.reshape(-1, 50)])

    write(tmp_path, {"id": "int"}, [{"id": i} for i in range(20_000)], size_limit=168 + 12 * 200, hashes=[])
    assert set(mdsformat.LocalDataset(tmp_path).samples_per_shard.tolist()) == {200}
    options = {"local": str(tmp_path), "shuffle": True, "batch_size": 50}
    peer = streaming.StreamingDataset(shuffle_block_size=4000, shuffle_algo=algorithm, predownload=20_000, **options)
    theirs = quality([row["id"] for row in peer])
    ours = quality(
        [row["id"] for row in mdsformat.StreamingDataset(shuffle_block_size=(theirs[0] - 1) * 200, **options)]
    )
    print(algorithm, "ours", ours, "theirs", theirs)
    assert ours[0] <= theirs[0]
    assert ours[1] >= theirs[1]


def test_a_real_s3_server_and_a_cache_that_the_peer_filled(tmp_path, streaming, monkeypatch):
    (tmp_path / "server").mkdir()
    with seaweed(str(tmp_path / "server"), "bucket") as url:
        monkeypatch.setenv("S3_ENDPOINT_URL", url)
        write_ids("s3://bucket/data", 30, compression="zstd")
        write_ids("s3://bucket/data", 50, compression="zstd", mode="overwrite")
        assert stored_ids("s3://bucket/data") == list(range(50))
        options = {"remote": "s3://bucket/data", "local": str(tmp_path / "cache"), "batch_size": 1}
        assert ids(streaming.StreamingDataset(**options)) == list(range(50))
        assert ids(mdsformat.StreamingDataset(**options)) == list(range(50))
        assert os.listdir(tmp_path / "cache/.mdsformat") == ["source.lock"]


def test_it_reads_a_converted_frame(tmp_path, streaming):
    table = pa.table(
        {"flag": [True, None], "floats": [[], [0.5]], "words": [["a"], []], "n": pa.array([-1, 1], pa.int8())}
    )
    mdsformat.dataframe_to_mds(table.to_reader(1), mds_kwargs={"out": tmp_path})
    found = streaming.StreamingDataset(local=str(tmp_path), batch_size=1)
    assert [sample | {"floats": sample["floats"].tolist()} for sample in found] == table.to_pylist()


def test_it_reads_what_the_tokenising_example_wrote(tmp_path, streaming):
    tokenizer, documents = gpt2(), tokenise_with_a_kill(tmp_path)
    splits = [
        streaming.StreamingDataset(local=str(tmp_path / "out"), split=own, batch_size=1) for own in ("train", "val")
    ]
    assert sorted(tokenizer.decode(s["tokens"].tolist()) for split in splits for s in split) == sorted(documents)
