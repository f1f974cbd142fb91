import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdsformat import (
    ConfigError,
    EncodeError,
    ExistsError,
    RandomAccessDataset,
    TaskError,
    dataframe_to_mds,
    merge_index,
    read_mds,
    verify,
)
from tests.support import COLUMNS, files, row, same, stored_ids

NOON = 1_700_000_000_123_456_789
RECORD = pa.struct([("at", pa.timestamp("ns")), ("raw", pa.binary())])
# Each column, and the encoding that is inferred without and with a null.
TYPED = {
    "int8": (pa.array([-128, 127], pa.int8()), "int8", "json"),
    "int64": (pa.array([2**63 - 1, -(2**63)]), "int64", "json"),
    "uint64": (pa.array([2**64 - 1, 0], pa.uint64()), "uint64", "json"),
    "float16": (pa.array(np.array([0.1, -0.0], np.float16)), "float16", "json"),
    "float32": (pa.array([0.1, float("inf")], pa.float32()), "float32", "json"),
    "bool": (pa.array([True, False]), "json", "json"),
    "text": (pa.array(["", "\0é"], pa.large_string()), "str", "json"),
    "view": (pa.array(["a", "b" * 20], pa.string_view()), "str", "json"),
    "binary": (pa.array([b"", b"\xff"]), "bytes", "optional[bytes]"),
    "decimal": (pa.array([Decimal("1.10"), Decimal("-0.01")]), "str_decimal", "optional[str_decimal]"),
    "date": (pa.array([dt.date.min, dt.date.max]), "date", "optional[date]"),
    "time": (pa.array([1, 86_399_999_999_999], pa.time64("ns")), "time", "optional[time]"),
    "zoned": (pa.array([NOON, 0], pa.timestamp("ns", "Asia/Kolkata")), "timestamp", "optional[timestamp]"),
    "offset": (pa.array([1, -1], pa.timestamp("ms", "-03:30")), "timestamp", "optional[timestamp]"),
    "duration": (pa.array([1, -NOON], pa.duration("ns")), "duration", "optional[duration]"),
    "category": (pa.array(["b", "a"]).dictionary_encode(), "str", "json"),
    "floats": (pa.array([[], [0.1]], pa.list_(pa.field("element", pa.float32(), False))), "ndarray:float32", "json"),
    "fixed": (pa.array([[1, 2], [3, 4]], pa.list_(pa.int16(), 2)), "ndarray:int16", "json"),
    "holes": (pa.array([[2**62 + 1, None], []]), "json", "json"),
    "nested": (pa.array([[[], ["a"]], []]), "json", "json"),
    "struct": (pa.array([{"a": 1, "b": [None]}, {"a": None, "b": []}]), "json", "json"),
    "record": (pa.array([{"at": 1, "raw": b"x"}] * 2, RECORD), "msgpack", "msgpack"),
    "map": (pa.array([[("k", 1), ("k", 2)], [("j", None)]], pa.map_(pa.string(), pa.int8())), "json", "json"),
    "keyed": (pa.array([[(1, "a")], []], pa.map_(pa.int8(), pa.string())), "msgpack", "msgpack"),
    "uuid": (pa.array([bytes(16)] * 2, pa.binary(16)).cast(pa.uuid()), "bytes", "optional[bytes]"),
    "nothing": (pa.nulls(2), "json", "json"),
}  # fmt: skip


def convert(frame, out, **options):
    dataframe_to_mds(frame, mds_kwargs={"out": out} | options)
    return RandomAccessDataset(out)


@pytest.mark.parametrize("nulls", ["none", "first", "late"])
def test_every_arrow_type_comes_back(tmp_path, nulls):
    table = pa.table({name: array for name, (array, *_) in TYPED.items()})
    empty = pa.table({field.name: pa.nulls(1, field.type) for field in table.schema})
    table = pa.concat_tables({"none": [table], "first": [empty, table], "late": [table, empty]}[nulls])
    dataset = convert(table.to_reader(), tmp_path)
    assert dataset.column_encodings == {name: own[1 + (nulls != "none")] for name, own in TYPED.items()}
    assert len({tuple(shard.column_encodings) for shard in dataset.shards}) == 1
    back = read_mds(tmp_path).to_arrow()
    assert back.schema == table.schema
    assert [name for name in TYPED if back[name].to_pylist() != table[name].to_pylist()] == []
    assert back["time"].cast("int64").equals(table["time"].cast("int64"))
    read_mds(tmp_path).to_parquet(tmp_path / "back.parquet")
    assert pq.read_table(tmp_path / "back.parquet", columns=["zoned"])["zoned"].equals(table["zoned"])


@pytest.mark.parametrize("late", [None, 1.5, 2**70, "text", b"bytes"])
def test_a_value_that_first_appears_after_300_000_integers_is_kept(tmp_path, late):
    values = [2**60 + 1, *range(300_000), late]
    convert(pd.DataFrame({"x": pd.Series(values, dtype=object)}), tmp_path)
    assert same([sample["x"] for sample in read_mds(tmp_path)], values)
    assert len(list(tmp_path.glob("part.*"))) == 1


LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3) | st.binary(max_size=2)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=1), inner, max_size=2),
    max_leaves=4,
)


@given(st.lists(st.dictionaries(st.sampled_from("ab"), VALUES, min_size=1), min_size=1, max_size=5))
def test_inferred_encodings_alter_no_value(tmp_path_factory, samples):
    out = tmp_path_factory.mktemp("inferred")
    dataframe_to_mds(pd.DataFrame({"n": [0]}), mds_kwargs={"out": out}, udf_iterable=lambda _: samples)
    names = set().union(*samples)
    assert same(list(read_mds(out)), [{name: sample.get(name) for name in names} for sample in samples])


def test_pandas_types_and_a_named_index(tmp_path):
    frame = pd.DataFrame(
        {
            "big": pd.array([2**62 + 1, None], "Int64"),
            "text": ["NA", None],
            "category": pd.Categorical(["x", "y"]),
            "when": pd.to_datetime([NOON, None], utc=True),
            "words": [np.array(["a"], object), np.array([], object)],
            "vector": [np.ones((1, 2), np.float32), np.zeros((2, 2), np.float32)],
            7: [float("nan"), 1.0],
        },
        index=pd.Index([5, 6], name="key"),
    )
    first, second = convert(frame, tmp_path)
    assert same(
        first | {"7": 0},
        {
            "big": 2**62 + 1,
            "text": "NA",
            "category": "x",
            "when": frame["when"][5],
            "words": ["a"],
            "vector": frame["vector"][5],
            "7": 0,
            "key": np.int64(5),
        },
    )
    assert (second["big"], second["text"], second["when"], np.isnan(first["7"])) == (None, None, None, True)
    assert read_mds(tmp_path).to_pandas()["big"].tolist() == [2**62 + 1, None]


def _sources(table, folder):
    import datasets
    import polars

    pq.write_table(table, folder / "in.parquet", row_group_size=7)
    backwards = datasets.Dataset.from_list(table.to_pylist()[::-1])
    yield from (table, table.to_batches()[0], table.to_reader(3), table.to_pandas())
    yield from (
        pyarrow.dataset.dataset(folder / "in.parquet"),
        polars.from_arrow(table),
        polars.from_arrow(table).lazy(),
    )
    yield from (backwards.select(range(len(table) - 1, -1, -1)), datasets.Dataset(table).to_iterable_dataset())


@pytest.mark.parametrize("udf", [None, lambda frame, step: (row(i * step) for i in frame["id"].tolist())])
def test_every_local_library_is_written_in_order(tmp_path, udf):
    for number, frame in enumerate(_sources(pa.Table.from_pylist(list(map(row, range(50)))), tmp_path)):
        options = {"out": str(tmp_path / str(number)), "columns": COLUMNS}
        assert dataframe_to_mds(frame, True, options, udf, {"step": 1}) == (options["out"], "")
        assert options.keys() == {"out", "columns"}
        assert stored_ids(options["out"]) == list(range(50))
        assert RandomAccessDataset(options["out"]).shards[0].compression == "zstd"


def test_hugging_face_images_are_stored_as_their_files(tmp_path):
    import datasets
    from PIL import Image

    Image.new("RGB", (4, 3), "red").save(path := tmp_path / "a.jpg")
    dataset = datasets.Dataset.from_dict({"image": [str(path)]}).cast_column("image", datasets.Image())
    assert convert(dataset, tmp_path / "out", columns={"image": "jpeg"})[0]["image"].mds_source == path.read_bytes()


def test_unmerged_parts_merge_later_and_are_not_written_over(tmp_path):
    frame = pd.DataFrame(map(row, range(5)))
    dataframe_to_mds(frame, False, {"out": tmp_path})
    assert not (tmp_path / "index.json").exists()
    with pytest.raises(ExistsError):
        dataframe_to_mds(frame, False, {"out": tmp_path})
    merge_index(tmp_path)
    assert stored_ids(tmp_path) == list(range(5))


def test_a_failure_names_its_place_and_changes_nothing(tmp_path):
    before = convert(pa.table({"x": [1]}), tmp_path) and files(tmp_path)
    options = {"out": tmp_path, "columns": {"x": "int8"}, "mode": "overwrite", "size_limit": 500}
    with pytest.raises(EncodeError, match=r"row 128: column 'x' \(int8\): 128 is outside"):
        dataframe_to_mds(pa.table({"x": range(200)}).to_reader(100), mds_kwargs=options)
    with pytest.raises(TaskError, match="rows 0 to 0: KeyError"):
        dataframe_to_mds(pa.table({"x": [1]}), mds_kwargs=options, udf_iterable=lambda frame: frame["y"])
    for frame in (None, pd.DataFrame({"x": []})):
        with pytest.raises(ConfigError):
            dataframe_to_mds(frame, mds_kwargs=options)
    assert files(tmp_path) == before


def test_to_object_storage_with_a_local_copy(tmp_path, s3):
    out = {"out": (tmp_path, s3), "keep_local": True}
    assert dataframe_to_mds(pa.table({"x": [1, None]}).to_reader(1), mds_kwargs=out) == (str(tmp_path), s3)
    assert list(read_mds(s3)) == list(read_mds(tmp_path)) == [{"x": 1}, {"x": None}]
    assert verify(s3).samples == 2


def test_polars_objects_are_refused(tmp_path):
    import polars

    with pytest.raises(ConfigError, match="column 'x' is Object"):
        convert(polars.DataFrame([polars.Series("x", [{1}], polars.Object)]), tmp_path)
