import datetime as dt
import io
import struct
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from PIL import Image

from mdsformat import EncodeError, MDSWriter, RandomAccessDataset
from mdsformat.encodings.arrays import NUMBER_TYPES
from mdsformat.encodings.block import Block
from mdsformat.encodings.registry import get_encoding
from mdsformat.encodings.temporal import NanoTime
from tests.support import same, write

PARIS = ZoneInfo("Europe/Paris")
leaves = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["\0", "a\ud800", 10**30])
)
json_values = st.recursive(leaves, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12)
arrays = hnp.arrays(st.sampled_from(NUMBER_TYPES), hnp.array_shapes(min_dims=0, min_side=0))
moments = st.datetimes(timezones=st.sampled_from([None, dt.UTC, PARIS, dt.timezone(dt.timedelta(minutes=-210))]))
packed = st.recursive(
    leaves | st.binary() | arrays | st.dates() | st.decimals(allow_nan=False) | moments,
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.integers() | st.text(), inner),
    max_leaves=8,
)
STRATEGIES = {
    "bytes": st.binary(),
    "str": st.text(),
    "int": st.integers(-(2**63), 2**63 - 1),
    "bool": st.booleans(),
    "str_int": st.integers(),
    "str_float": st.floats(),
    "str_decimal": st.decimals(allow_nan=False),
    "json": json_values,
    "msgpack": packed,
    "ndarray": arrays,
    "ndarray:int16": hnp.arrays("int16", st.sampled_from([(2,), (2,), (300,), (1, 2), ()])),
    "ndarray:float32:2,3": hnp.arrays("float32", (2, 3)),
    "date": st.dates(),
    "time": st.times(),
    "timestamp": moments,
    "duration": st.timedeltas(),
    "str-list": st.lists(st.text() | st.just("\udc00")),
    "list[list[int]]": st.lists(st.lists(st.integers(-5, 5))),
    "list[ndarray:uint8:2]": st.lists(hnp.arrays("uint8", 2)),
    "list[date]": st.lists(st.dates()),
    "list[optional[json]]": st.lists(json_values),
    "optional[list[bytes]]": st.none() | st.lists(st.binary()),
    **{name: hnp.from_dtype(np.dtype(name)) for name in NUMBER_TYPES},
}


def in_place(encoding, items, stack=False):
    return encoding._decode_block(Block.within(b"".join(items), np.cumsum([0, *map(len, items)])), stack)


@pytest.mark.parametrize("name", STRATEGIES)
@given(data=st.data())
def test_plain_and_bulk_forms_give_the_value_back(name, data):
    values, encoding = data.draw(st.lists(STRATEGIES[name], min_size=1, max_size=4)), get_encoding(name)
    items = [encoding.encode(value) for value in values]
    assert encoding.size is None or {len(item) for item in items} == {encoding.size}
    assert same([encoding.decode(item) for item in items], values)
    assert same(encoding.decode_many(items), values)
    assert same(encoding.decode_many(items * 16), values * 16)
    assert same(in_place(encoding, items), values)
    for count, own in ((1, slice(None)), (3, slice(1))):
        found = in_place(encoding, items[own] * count, stack=True)
        assert same(found, (np.stack if isinstance(found, np.ndarray) else list)(values[own] * count))


@given(st.lists(st.sampled_from([*STRATEGIES, *["str", "json", "int"] * 4]), min_size=1, max_size=7), st.data())
def test_any_choice_from_any_mix_of_columns_comes_back(tmp_path_factory, names, data):
    columns = {f"c{n}": name for n, name in enumerate(names)}
    row = st.fixed_dictionaries({column: STRATEGIES[name] for column, name in columns.items()})
    rows = data.draw(st.lists(row, min_size=1, max_size=3)) * data.draw(st.sampled_from([16, 70]))
    chosen = sorted(data.draw(st.sets(st.sampled_from(list(columns)), min_size=1)))
    folder = write(tmp_path_factory.mktemp("mix"), columns, rows, size_limit=4000)
    found = RandomAccessDataset(folder, columns=chosen)[::-1]
    assert same(found, [{column: row[column] for column in chosen} for row in rows[::-1]])


@pytest.mark.parametrize("name", ["ndarray", "ndarray:int16"])
@given(st.lists(st.tuples(st.sampled_from([0, 1, 2, 255, 256, 65536]), st.booleans()), min_size=1, max_size=5))
def test_vectors_of_a_batch_come_back_and_do_not_overlap(name, kinds):
    encoding = get_encoding(name)
    values = [np.arange(size).astype("u2" if other and name == "ndarray" else "i2") for size, other in kinds]
    values.append(np.arange(7, dtype="i2"))
    found = in_place(encoding, list(map(encoding.encode, values)), stack=True)
    for array, value in zip(found, values, strict=True):
        assert same(array, value) and array.flags.aligned
        array.fill(9)


@pytest.mark.parametrize("name", ["ndarray", "ndarray:int16"])
@pytest.mark.parametrize(("stack", "ragged"), [(False, False), (True, False), (True, True)])
@given(st.sampled_from([(), (0,), (2, 3), (300,)]), st.integers(0, 5), st.binary(max_size=2), st.integers(0, 2))
def test_a_damaged_array_fails_in_bulk_as_it_does_alone(name, stack, ragged, shape, at, junk, cut):
    encoding = get_encoding(name)
    good = encoding.encode(np.ones(shape, np.int16))
    items = [good, good[:at] + junk + good[at + cut :], encoding.encode(np.ones(5, np.int16)) if ragged else good]
    errors = ValueError, TypeError, LookupError, struct.error
    try:
        expected = [encoding.decode(item) for item in items]
    except errors:
        with pytest.raises(errors):
            in_place(encoding, items, stack)
    else:
        assert same(list(map(np.asarray, in_place(encoding, items, stack))), expected)


@given(st.lists(st.text("aé\0", max_size=40), max_size=3), st.integers(0, 60), st.binary(max_size=2), st.integers(0, 2))
def test_a_damaged_list_of_strings_fails_in_bulk_as_it_does_alone(value, at, junk, cut):
    encoding = get_encoding("str-list")
    good = encoding.encode(value)
    items = [good] * 16 + [good[:at] + junk + good[at + cut :], good]
    try:
        expected = [encoding.decode(item) for item in items]
    except ValueError, struct.error:
        with pytest.raises((ValueError, struct.error)):
            encoding.decode_many(items)
    else:
        assert encoding.decode_many(items) == expected


def nested(depth):
    return [nested(depth - 1)] if depth else 1


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("json", [1, 1.0, True, -0.0, float("nan"), float("-inf"), -(10**5000), 2**64, [], [[]], None], ...),
        ("json", nested(250), ...),
        ("json", {"a": [np.float32(0.5), np.arange(2)], "b": (np.bool_(True),)}, {"a": [0.5, [0, 1]], "b": [True]}),
        ("json", np.array([np.array(["a"], object), None], object), [["a"], None]),
        ("int8", 7.0, np.int8(7)),
        ("uint64", np.uint64(2**64 - 1), ...),
        ("float32", 3, np.float32(3)),
        ("ndarray:int64", [2**62 + 1, 1.0], np.array([2**62 + 1, 1])),
        ("ndarray:uint8", np.array([255], "int64"), np.array([255], "uint8")),
        ("ndarray", np.arange(6, dtype=">i4").reshape(2, 3).T, np.arange(6, dtype="i4").reshape(2, 3).T),
        ("str", __file__, ...),
        ("pkl", b"raw bytes", ...),
        ("tensor", torch.tensor([[1.5, -2]], dtype=torch.bfloat16).T, ...),
        ("tensor", torch.tensor(True), ...),
        ("tensor", torch.empty(0, 3), ...),
        ("msgpack", {"t": torch.ones(2), "n": np.float16(2), 3: Decimal("1.50")}, ...),
        ("timestamp", pd.Timestamp("2024-10-27 00:30:00.000000001", tz="UTC").tz_convert(PARIS), ...),
        ("timestamp", np.datetime64("1969-12-31T23:59:59.999999999"), pd.Timestamp(-1)),
        ("duration", pd.Timedelta(-1), ...),
        ("time", NanoTime.since_midnight(86_399_999_999_999), ...),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 16 else "",
)
def test_edge_values(tmp_path, name, value, expected):
    dataset = RandomAccessDataset(write(tmp_path, {"x": name}, [{"x": value}]), allow_unsafe_types=True)
    assert same(dataset[0]["x"], value if expected is ... else expected)
    assert same(next(iter(dataset)), dataset[0])


@pytest.mark.parametrize("fold", [0, 1])
def test_a_timestamp_keeps_its_zone_and_its_side_of_a_clock_change(fold):
    encoding, value = get_encoding("timestamp"), dt.datetime(2024, 10, 27, 2, 30, tzinfo=PARIS, fold=fold)
    found = encoding.decode(encoding.encode(value))
    assert (found.tzinfo, found.utcoffset(), found.hour) == (PARIS, value.utcoffset(), 2)


def picture(form):
    out = io.BytesIO()
    Image.fromarray(np.random.default_rng(0).integers(0, 255, (16, 16, 3), "uint8")).save(out, form, quality=97)
    return out.getvalue()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("int8", v) for v in (300, np.int64(300), 1.5, np.float32(1.5), None, "3", float("nan"), np.array([1]))],
        *[("float16", v) for v in (1e6, np.float64(1e6), "1.0", None, 1j)],
        *[("json", v) for v in (b"x", {1}, {1: 2}, [uuid.uuid4()], dt.date.min, nested(300), "\ud83d\ude00")],
        *[("ndarray:uint8", v) for v in (np.array([256]), np.array([-1], "int8"), [0.5], [None], [[1], []], "1")],
        ("uint64", -1),
        ("int", 2**63),
        ("int64", np.timedelta64(5, "ns")),
        ("bool", 1),
        ("str", b"x"),
        ("str", "\ud800"),
        ("str", None),
        ("bytes", "x"),
        ("str-list", "abc"),
        ("list[int8]", [1, 300]),
        ("ndarray:int64", np.array([2.0**63])),
        ("ndarray:float16", np.array([1e6])),
        ("ndarray:int32:3", np.zeros(4, "int32")),
        ("ndarray", np.array(["a"])),
        ("ndarray", np.ma.masked_array([1, 2], [0, 1])),
        ("msgpack", {1, 2}),
        ("date", dt.datetime(2020, 1, 1, 5)),
        ("timestamp", pd.NaT),
        ("pil", Image.new("P", (2, 2))),
        ("jpeg", picture("PNG")),
        ("jpeg", Image.new("RGBA", (2, 2))),
        ("png", b"not a picture"),
        ("file", "/no/such/file"),
    ],
    ids=lambda value: value if isinstance(value, str) and value.isascii() else type(value).__name__,
)
def test_what_would_not_come_back_is_refused_by_column_and_sample(tmp_path, name, value):
    with MDSWriter(columns={"a": "int", "x": name}, out=tmp_path) as writer:
        for attempt in (
            lambda: writer.write({"a": 1, "x": value}),
            lambda: writer.write_batch({"a": [1], "x": [value]}),
        ):
            with pytest.raises(EncodeError, match=r"column 'x' \(.*\), sample 0: "):
                attempt()
    assert len(RandomAccessDataset(tmp_path)) == 0


def test_a_file_column_stores_contents_as_bytes(tmp_path):
    (tmp_path / "note").write_bytes(b"contents")
    sample = {"one": tmp_path / "note", "many": [str(tmp_path / "note")]}
    dataset = RandomAccessDataset(write(tmp_path / "out", {"one": "file", "many": "list[file]"}, [sample]))
    assert dataset[0] == {"one": b"contents", "many": [b"contents"]}
    assert dataset.column_encodings == {"one": "bytes", "many": "list[bytes]"}


def test_image_files_are_stored_as_they_are_unless_edited(tmp_path):
    jpeg, data = get_encoding("jpeg"), picture("JPEG")
    (tmp_path / "a.jpg").write_bytes(data)
    assert jpeg.encode(data) == data
    assert get_encoding("png").encode(picture("PNG")) == picture("PNG")
    assert jpeg.encode(jpeg.decode(data)) == data
    with Image.open(tmp_path / "a.jpg") as image:
        assert jpeg.encode(image) == data
        image.paste((255, 255, 255), (0, 0, 16, 16))
        assert np.asarray(jpeg.decode(jpeg.encode(image))).min() > 250
    with Image.open(tmp_path / "a.jpg") as image:
        image.thumbnail((4, 4))
        assert jpeg.decode(jpeg.encode(image)).size == (4, 4)


@pytest.mark.parametrize("name", ["pil", "png"])
def test_lossless_images(name):
    image, encoding = Image.open(io.BytesIO(picture("PNG"))), get_encoding(f"list[{name}]")
    assert [found.tobytes() for found in encoding.decode(encoding.encode([image, image]))] == [image.tobytes()] * 2


def test_images_that_threads_share_keep_their_order_and_their_errors(monkeypatch):
    monkeypatch.setattr("os.process_cpu_count", lambda: 4)
    png, pixels = get_encoding("png"), np.random.default_rng(0).integers(256, size=(24, 80, 80, 3), dtype=np.uint8)
    items = [png.encode(Image.fromarray(each)) for each in pixels]
    assert same(np.stack(png.decode_many(items)), pixels)
    for at in (0, 1, 23):
        with pytest.raises(OSError, match="truncated"):
            png.decode_many([*items[:at], items[at][:9000], *items[at + 1 :]])
