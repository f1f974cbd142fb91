import itertools
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdsformat import EncodeError, MDSWriter, RandomAccessDataset
from mdsformat.format.encoder import SampleEncoder
from mdsformat.writing.batches import EncodedBatch
from tests.support import files, same, write

small = st.integers(0, 100)
text = st.text() | st.just('"\\\n\0')
turn = st.builds(lambda a, b: {"a": a, "b": b}, st.none() | text, st.lists(st.none() | st.booleans()))
CASES = [
    ("int8", pa.int64(), small),
    ("float16", pa.float64(), st.floats(-100, 100)),
    ("bool", pa.bool_(), st.booleans()),
    ("str", pa.string(), text),
    ("str", pa.dictionary(pa.int32(), pa.string()), text),
    ("str", pa.string_view(), text),
    ("bytes", pa.large_binary(), st.binary()),
    ("str-list", pa.list_(pa.string()), st.lists(text)),
    ("list[list[int16]]", pa.large_list(pa.list_(pa.int32())), st.lists(st.lists(small))),
    ("ndarray:int32", pa.list_(pa.int64()), st.lists(small, max_size=300)),
    ("ndarray:uint8:2", pa.list_(pa.int64(), 2), st.lists(small, min_size=2, max_size=2)),
    ("optional[int]", pa.int64(), st.none() | small),
    ("json", pa.list_(pa.float64()), st.none() | st.lists(st.none() | st.floats())),
    ("json", pa.list_(pa.float32()), st.lists(st.floats(width=32, allow_nan=False, allow_infinity=False))),
    ("json", pa.uint64(), st.none() | st.integers(0, 2**64 - 1)),
    ("json", pa.list_(pa.struct({"a": pa.string(), "b": pa.list_(pa.bool_())})), st.lists(st.none() | turn)),
]


@pytest.mark.parametrize(("encoding", "kind", "values"), CASES, ids=[f"{c[0]} from {c[1]}" for c in CASES])
@given(data=st.data())
def test_a_column_encodes_to_the_same_bytes_as_its_values(encoding, kind, values, data):
    drawn = data.draw(st.lists(values, min_size=2, max_size=6))
    encoder, column = SampleEncoder({"a": "int", "x": encoding}), pa.chunked_array([pa.array(drawn, kind)[1:]])
    found = EncodedBatch(encoder, {"a": np.arange(len(column)), "x": column}, 0).records()
    expected = [encoder.encode({"a": i, "x": value}, i) for i, value in enumerate(drawn[1:])]
    assert [bytes(data[a:b]) for data, ends in found for a, b in itertools.pairwise(ends)] == expected


def test_batches_and_single_samples_make_the_same_files(tmp_path):
    columns = {"a": "float32", "m": "ndarray", "s": "str", "v": "ndarray:int16:3"}
    batch = {
        "a": np.linspace(0, 1, 500),
        "m": np.ones((500, 2, 2), "uint8"),
        "s": ["x" * (i % 700 * 9) for i in range(500)],
        "v": np.arange(1500).reshape(3, 500).T,
    }
    rows = [{name: values[i] for name, values in batch.items()} for i in range(500)]
    with MDSWriter(columns=columns, out=tmp_path / "batch", size_limit="4kb") as writer:
        writer.write(rows[0])
        for part in (slice(1, 300), slice(0, 0), slice(300, 499)):
            writer.write_batch({name: values[part] for name, values in batch.items()})
        writer.write(rows[499])
    assert files(tmp_path / "batch") == files(write(tmp_path / "rows", columns, rows, size_limit="4kb"))


def test_a_pandas_frame_keeps_nan_nulls_and_lists(tmp_path):
    frame = pd.DataFrame(
        {"f": [np.nan, 1], "n": pd.array([2**60 + 1, None], "Int64"), "l": [np.array(["a"], object), []]}
    )
    with MDSWriter(columns={"f": "float64", "n": "optional[int]", "l": "json"}, out=tmp_path) as writer:
        writer.write_batch(frame)
    expected = [{"f": np.float64("nan"), "n": 2**60 + 1, "l": ["a"]}, {"f": np.float64(1), "n": None, "l": []}]
    assert same(list(RandomAccessDataset(tmp_path)), expected)


@pytest.mark.parametrize("column", [np.array([1, 2, 300]), np.array([1, 2, 2.5]), pa.array([1, 2, None]), [1, 2, "3"]])
def test_a_bad_value_is_named_and_none_of_its_batch_is_written(tmp_path, column):
    with MDSWriter(columns={"x": "int8"}, out=tmp_path) as writer:
        writer.write({"x": 0})
        with pytest.raises(EncodeError, match=r"column 'x' \(int8\), sample 3"):
            writer.write_batch({"x": column})
    assert list(RandomAccessDataset(tmp_path)) == [{"x": 0}]


def test_columns_of_unequal_length_are_refused(tmp_path):
    with MDSWriter(columns={"x": "int", "y": "int"}, out=tmp_path) as writer, pytest.raises(EncodeError, match="has 1"):
        writer.write_batch({"x": [1, 2], "y": [1]})


@pytest.mark.parametrize(
    ("encoding", "column"),
    [("json", [[1]] * 5000), ("json", [float("inf")] + [[1]] * 5000), ("list[json]", [[[1]] * 5000])],
    ids=["at once", "one by one", "in one list"],
)
def test_short_json_values_take_little_memory(tmp_path, encoding, column):
    with MDSWriter(columns={"x": encoding}, out=tmp_path) as writer:
        tracemalloc.start()
        writer.write_batch({"x": column})
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 5000 * 500
    assert [sample["x"] for sample in RandomAccessDataset(tmp_path)] == column
