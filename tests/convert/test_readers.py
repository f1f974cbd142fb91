import csv
import gzip
import io
import json
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st

import mdsformat
from mdsformat import (
    ConfigError,
    CorruptDataError,
    EncodeError,
    ExistsError,
    NotFoundError,
    RandomAccessDataset,
    TaskError,
    UnsafeDataError,
    read,
    read_csv,
    read_json,
    read_mds,
    read_parquet,
)
from mdsformat.convert.sources import json as json_source
from mdsformat.storage.urls import open_store
from tests.support import files, row, same, stored_ids, write, write_ids

ROWS = [
    {"code": "007", "text": "NA", "day": "2020-01-02", "big": 2**63 + 1, "score": 0.5},
    {"code": "8", "text": 'two\nlines, "é"; x', "day": "2020-01-03", "big": -1, "score": 1e-7},
]
LINES = "".join(json.dumps(sample) + "\n" for sample in ROWS)


def as_csv(sep=",", end="\n"):
    writer = csv.DictWriter(text := io.StringIO(), list(ROWS[0]), delimiter=sep, lineterminator=end)
    writer.writeheader(), writer.writerows(ROWS)
    return text.getvalue()


def saved(folder, name, data):
    data = data.encode() if isinstance(data, str) else data
    data = gzip.compress(data) if name.endswith(".gz") else zstandard.compress(data) if name.endswith(".zst") else data
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(data)
    return folder / name


AS_SAVED = {
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "mac.jsonl": LINES.replace("\n", "\r"),
    "lines.json.gz": LINES.rstrip(),
    "lines.jsonl.zst": LINES,
    "array.json": "\ufeff" + json.dumps(ROWS, indent=2),
    "array.json.zst": json.dumps(ROWS),
    "printed.json": "".join(json.dumps(sample, indent=1) for sample in ROWS),
    "clean.csv": as_csv(),
    "excel.CSV": "\ufeffsep=;\r\n" + as_csv(";", "\r\n") + ";;;;\r\n\r\n",
    "tabs.csv.gz": as_csv("\t"),
    "tabs.tsv.zst": "\n\n" + as_csv("\t"),
    "title.csv": "Scores, by day\n\n" + as_csv(";"),
    "padded.csv": "Scores,,,,\n" + as_csv(),
    "spaced.csv": as_csv("|").replace("|", ", "),
    "trailing.csv": as_csv(end="\r\n").replace("\r\n", ",\r\n"),
    "rows.pkl": pickle.dumps(ROWS[:1]) + pickle.dumps(pd.DataFrame(ROWS[1:])),
}


@pytest.mark.parametrize("name", AS_SAVED)
def test_files_as_people_save_them_give_the_same_samples(tmp_path, name):
    records = read(saved(tmp_path, name, AS_SAVED[name]), allow_unsafe_types=True)
    assert records.to_mds(tmp_path / "out") == 2
    assert same(list(records), ROWS)
    assert same(list(read(tmp_path / "out")), ROWS)
    assert same(records.to_pandas().to_dict("records"), ROWS)


BAD = {
    "cut.jsonl": (LINES + '\n{"a": \n' + LINES, "line 4: is not valid JSON"),
    "number.jsonl.gz": (LINES + "7\n", "line 3: expected an object"),
    "latin.jsonl": (LINES.encode() + b'{"a": "\xe9"}', "line 3: is not utf-8 text"),
    "deep.jsonl": ('{"a":' + "[" * 100_000 + "]" * 100_000 + "}", "line 1: nests too deep"),
    "comma.json": ('[\n{"a": 1},\n{"a": 2}\n{"a": 3}]', "line 4: is not valid JSON"),
    "open.json": ('[{"a": 1},\n', "line 2: is not valid JSON"),
    "short.csv": (as_csv() + "1,2\n", "line 5: has 2 fields and the header has 5"),
    "quote.csv": ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quote is stray or unclosed"),
    "twice.csv": ("a,a\n1,2\n", "line 1: the column name 'a' is used twice"),
    "latin.csv": (b"a,b\n1,2\n\xe9,3\n", "line 3: is not utf-8 text"),
    "wide.csv": (as_csv().encode("utf-16"), "line 1: is not utf-8 text"),
    "noise.parquet": ("PAR1", "cannot be read as Parquet"),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_line_is_named_and_no_index_is_written(tmp_path, name):
    with pytest.raises(CorruptDataError, match=f"{name}[,:] {BAD[name][1]}"):
        read(saved(tmp_path, name, BAD[name][0])).to_mds(tmp_path / "out")
    assert not files(tmp_path / "out")


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst"])
def test_packed_files_may_be_joined_but_not_cut(tmp_path, name):
    data = (path := saved(tmp_path, name, LINES)).read_bytes()
    path.write_bytes(data * 2)
    assert list(read(path)) == ROWS * 2
    path.write_bytes(data + data[:-9])
    with pytest.raises(CorruptDataError, match="cut or damaged"):
        list(read(path))


@pytest.mark.parametrize(
    ("text", "advice", "options", "expected"),
    [
        ("a;b\n1,5;x\n", "decimal=','", {"decimal": ","}, {"a": 1.5, "b": "x"}),
        ("a;b\n1,5;x\n", "dtype=", {"dtype": {"a": str}}, {"a": "1,5", "b": "x"}),
        ("a,b;c\nx,2;3\n", "sep=", {"sep": ";"}, {"a,b": "x,2", "c": 3}),
        ("title\na,b\n1,2\n", "skiprows=1", {"skiprows": 1}, {"a": 1, "b": 2}),
    ],
)
def test_an_ambiguous_csv_asks(tmp_path, text, advice, options, expected):
    with pytest.raises(ConfigError, match=advice):
        list(read_csv(path := saved(tmp_path, "a.csv", text)))
    assert same(list(read_csv(path, **options)), [expected])


@pytest.mark.parametrize("sep", ["", ";;", '"', "\n"])
def test_a_separator_that_cannot_be_one_is_refused(tmp_path, sep):
    with pytest.raises(ConfigError, match="sep must be one character"):
        read_csv(saved(tmp_path, "a.csv", "a,b\n1,2\n"), sep=sep)


def test_csv_types_hold_over_all_files_and_can_be_declared(tmp_path):
    saved(tmp_path, "in/1.csv", "a,b,c,d\n7,1,true,1.50\n"), saved(tmp_path, "in/2.csv", "a,b,c,d\n007,,FALSE,2\n")
    expected = [{"a": "7", "b": 1, "c": True, "d": 1.5}, {"a": "007", "b": None, "c": False, "d": 2.0}]
    assert same(list(read(tmp_path / "in")), expected)
    table = read(tmp_path / "in", dtype={"a": np.int8, "b": "Int64", "d": str}).to_arrow()
    assert (table["a"].type, table["a"].to_pylist(), table["d"].to_pylist()) == (pa.int8(), [7, 7], ["1.50", "2"])
    with pytest.raises(EncodeError, match=r"2\.csv, line 2: column 'b' \(int8\): expected an integer"):
        read(tmp_path / "in").to_mds(tmp_path / "out", columns={"b": "int8"})
    latin = saved(tmp_path, "latin.csv", b"\xe9,1\n")
    assert list(read(latin, encoding="cp1252", names=["a", "b"])) == [{"a": "é", "b": 1}]


@given(st.lists(st.text(max_size=20), max_size=12), st.integers(1, 60), st.booleans())
def test_json_is_read_whole_wherever_it_is_cut(tmp_path_factory, texts, size, array):
    samples = [{"text": text, "n": [1.5e10, None]} for text in texts]
    text = json.dumps(samples) if array else "\n".join(json.dumps(sample, ensure_ascii=False) for sample in samples)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_source, "_BLOCK", size + 1)
        assert list(read(saved(tmp_path_factory.mktemp("cut"), "a.json", text), blocksize=size)) == samples


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst"])
def test_a_refused_value_is_named_by_its_line_in_any_block(tmp_path, monkeypatch, name):
    monkeypatch.setattr(json_source, "_BLOCK", 64)
    path = saved(tmp_path, name, '{"a": 1}\n\n' * 50 + '{"a": 300}\n' + '{"a": 1}\n' * 50)
    with pytest.raises(EncodeError, match=r"line 101: column 'a' \(int8\)"):
        read(path, blocksize=400).to_mds(tmp_path / "out", columns={"a": "int8"}, num_workers=1)


@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst"])
def test_a_small_file_has_all_fields_in_every_sample_however_well_it_packs(tmp_path, name):
    path = saved(tmp_path, name, (json.dumps({"text": "x" * 500}) + "\n") * 30 + '{"text": "", "late": 1}')
    assert [sample["late"] for sample in read(path)] == [None] * 30 + [1]


def test_fields_that_disagree_become_json_or_can_be_left_out(tmp_path):
    saved(tmp_path, "in/2.jsonl", '{"id": 1, "x": 1, "y": NaN}\n')
    saved(tmp_path, "in/sub/10.jsonl", '{"id": 2, "x": {"a": "\\ud800"}, "z": []}\n')
    read_json(tmp_path / "in", files_per_partition=1, add_filename=True).to_mds(tmp_path / "a", num_workers=2)
    dataset = RandomAccessDataset(tmp_path / "a")
    assert dataset.column_encodings == {"id": "int64", "filename": "str", "x": "json", "y": "json", "z": "json"}
    assert dataset[1] == {"id": 2, "filename": "sub/10.jsonl", "x": {"a": "\ud800"}, "y": None, "z": []}
    assert read_json(tmp_path / "in/**/*.jsonl", columns=["id"]).to_arrow().to_pydict() == {"id": [1, 2]}
    read(tmp_path / "a", columns=["x"]).to_parquet(tmp_path / "x.parquet")
    assert same(list(read(tmp_path / "x.parquet")), [{"x": 1}, {"x": {"a": "\ud800"}}])
    for use in (list, lambda records: records.to_mds(tmp_path / "b"), lambda records: records.to_json(tmp_path / "c")):
        with pytest.raises(ConfigError, match="no sample has the column 'di'"):
            use(read_json(tmp_path / "in", columns=["di"]))


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([1, 2.5, None], pa.float64()),
        ([2**53 + 1, 2.5], pa.json_()),
        ([1, True], pa.json_()),
        ([[], [None], [[1]]], pa.list_(pa.list_(pa.int64()))),
        ([{"a": None}, {"a": "x"}, None], pa.struct([("a", pa.string())])),
        ([{"a": 1}, {"b": 1}], pa.json_()),
    ],
)
def test_arrow_types_hold_every_value(tmp_path, values, kind):
    records = read([saved(tmp_path, f"{n}.jsonl", json.dumps({"x": value})) for n, value in enumerate(values)])
    assert records.to_arrow()["x"].type == kind
    records.to_parquet(tmp_path / "out")
    assert [sample["x"] for sample in read(tmp_path / "out")] == values


def test_no_file_is_skipped_in_silence(tmp_path, caplog):
    for name in ("a.jsonl", "_SUCCESS", "README.md", ".hidden.jsonl"):
        saved(tmp_path, name, LINES)
    assert list(read(tmp_path)) == ROWS
    assert "'.hidden.jsonl', 'README.md'" in caplog.text
    saved(tmp_path, "b.json.bz2", "")
    for reader in (read, read_json):
        with pytest.raises(ConfigError, match=r"b\.json\.bz2"):
            reader(tmp_path)
    with pytest.raises(NotFoundError, match=r"\*\.csv"):
        read([tmp_path / "a.jsonl", tmp_path / "*.csv"])
    with pytest.raises(UnsafeDataError):
        read(saved(tmp_path, "a.pkl", ""))


def test_parquet_folders_filters_and_files_that_disagree(tmp_path):
    for name, table in {
        "n=2/a": {"x": pa.array([1, 2], pa.int8()), "y": [[1], [2]]},
        "n=10/b": {"x": [300], "y": ["s"]},
    }.items():
        pq.write_table(pa.table(table), saved(tmp_path, f"in/{name}.parquet", ""), row_group_size=1)
    read_parquet(tmp_path / "in", blocksize=1).to_mds(tmp_path / "out", num_workers=1)
    assert RandomAccessDataset(tmp_path / "out").column_encodings == {"n": "int64", "x": "int64", "y": "json"}
    expected = [{"x": 1, "y": [1], "n": 2}, {"x": 2, "y": [2], "n": 2}, {"x": 300, "y": "s", "n": 10}]
    assert same(list(read(tmp_path / "out")), expected)
    filtered = read(tmp_path / "in", columns=["n"], filters=[("x", ">", 1), ("n", "in", [2, 10])])
    assert filtered.to_arrow().to_pydict() == {"n": [2, 10]}
    assert read(tmp_path / "in", columns=["x"]).to_arrow().to_pydict() == {"x": [1, 2, 300]}


def test_a_function_drops_splits_and_is_blamed_by_line(tmp_path):
    path = saved(tmp_path, "a.jsonl", "".join(f'{{"n": {n}}}\n' for n in range(30)))

    def pairs(sample):
        n = sample["n"]
        return None if n % 3 == 1 else row(n) if n % 3 else [row(n), row(n + 1)]

    read(path, blocksize=100).to_mds(tmp_path / "a", pairs, num_workers=2)
    assert stored_ids(tmp_path / "a") == list(range(30))
    with pytest.raises(TaskError, match=r"a\.jsonl, line 21: ZeroDivisionError"):
        read(path, blocksize=100).to_mds(tmp_path / "b", lambda s: {"x": 1 / (s["n"] - 20)}, num_workers=1)


def test_a_resume_reads_again_only_what_is_unfinished_or_changed(tmp_path):
    for n, text in enumerate(['{"n": 0}', '{"n": 7}', "{"]):
        saved(tmp_path, f"in/{n}.jsonl", text)
    seen = []

    def run():
        records = read(tmp_path / "in", files_per_partition=1)
        records.to_mds(tmp_path / "out", lambda s: seen.append(s["n"]) or row(s["n"]), mode="resume", num_workers=1)

    with pytest.raises(CorruptDataError):
        run()
    saved(tmp_path, "in/1.jsonl", '{"n": 1} '), saved(tmp_path, "in/2.jsonl", '{"n": 2}')
    run()
    assert (seen, stored_ids(tmp_path / "out")) == ([0, 7, 1, 2], [0, 1, 2])


def test_mds_is_resharded_in_place_without_decoding(tmp_path):
    mdsformat.register_encoding("secret", encode=bytes, decode=lambda data: 1 / 0)
    samples = [{"a": b"x", "b": {n}, "n": n} for n in range(50)]
    write(tmp_path, {"a": "secret", "b": "pkl", "n": "int8"}, samples, size_limit=400)
    read_mds(tmp_path).to_mds(tmp_path, compression="zstd", mode="overwrite")
    assert len(files(tmp_path)) == 2
    read_mds(tmp_path, columns=["b", "n"], allow_unsafe_types=True).to_mds(tmp_path / "some")
    dataset = RandomAccessDataset(tmp_path / "some", allow_unsafe_types=True)
    assert (dataset.column_encodings, list(dataset)) == (
        {"b": "pkl", "n": "int8"},
        [{"b": {n}, "n": n} for n in range(50)],
    )


@pytest.mark.parametrize("name", ["a.json", "a.jsonl.gz", "a.json.zst", "a.parquet", "folder"])
def test_exports_are_read_back_and_never_written_over(tmp_path, s3, name):
    records = read(write_ids(tmp_path / "in", 25))
    export = records.to_parquet if "parquet" in name else records.to_json
    for root in (tmp_path, s3):
        assert export(f"{root}/{name}") == 25
        assert list(read(f"{root}/{name}")) == list(map(row, range(25)))
        with pytest.raises(ExistsError):
            export(f"{root}/{name}")


def test_json_spells_what_it_has_no_type_for(tmp_path):
    columns = {"raw": "bytes", "array": "ndarray", "span": "duration", "at": "timestamp"}
    sample = {"raw": b"\xff", "array": np.eye(1), "span": pd.Timedelta(-1500), "at": pd.Timestamp(1, tz="UTC")}
    read(write(tmp_path / "in", columns, [sample])).to_json(tmp_path / "a.jsonl")
    expected = {"raw": "/w==", "array": [[1.0]], "span": "-PT0.0000015S", "at": "1970-01-01T00:00:00.000000001+00:00"}
    assert json.loads((tmp_path / "a.jsonl").read_text()) == expected


def test_urls(web, s3):
    for name in ("a.jsonl", "b.jsonl"):
        saved(web.folder, name, LINES), open_store(s3).write(f"x/{name}", [LINES.encode()])
    assert list(read(f"{web.url}/a.jsonl?token=1", blocksize=50)) == ROWS
    assert list(read(f"{s3}/*/?.jsonl", blocksize=50)) == list(read(s3)) == ROWS * 2
    write_ids(web.folder / "set", 3)
    assert list(read(f"{web.url}/set")) == list(map(row, range(3)))


def test_a_refused_write_leaves_the_dataset_as_it_was(tmp_path):
    whole, other = (read(saved(tmp_path, f"{n}.jsonl", f'{{"x": {n}}}')) for n in (1, 1.5))
    whole.to_mds(out := tmp_path / "out")
    with pytest.raises(ConfigError, match="cannot be added"):
        other.to_mds(out, mode="append")
    with pytest.raises(ConfigError, match="no sample to write"):
        other.to_mds(out, lambda sample: None, mode="overwrite")
    assert (whole.to_mds(out, mode="resume"), whole.to_mds(out, mode="append")) == (1, 2)
    assert list(read(out)) == [{"x": 1}] * 2


def test_datasets_that_disagree_are_widened(tmp_path):
    parts = [write(tmp_path / kind, {"x": kind}, [{"x": x}]) for kind, x in (("float64", 1e-60), ("float32", 0.5))]
    read_mds(parts, columns=["x"]).to_mds(tmp_path / "out")
    assert list(read(tmp_path / "out")) == [{"x": 1e-60}, {"x": 0.5}]


@pytest.mark.parametrize("index", [pd.RangeIndex(1, 4, name="id"), pd.Index(list("abc")), pd.Index([5, 1, 9])])
def test_a_pandas_index_is_kept_unless_it_only_numbers_rows(tmp_path, index):
    frame = pd.DataFrame({"x": [7, 8, 9]}, index)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2), frame.to_pickle(tmp_path / "a.pkl")
    for name in ("a.parquet", "a.pkl"):
        columns = read(tmp_path / name, blocksize=1, allow_unsafe_types=True).to_arrow().to_pydict()
        assert columns.pop("x") == [7, 8, 9]
        assert list(columns.values()) == ([] if index[0] == 5 else [list(index)])


def test_many_categories_intervals_and_periods(tmp_path):
    for n in range(2):
        frame = pd.DataFrame({"name": pd.Categorical([f"{n} {i}" for i in range(100)]), "bin": pd.cut(range(100), 2)})
        frame.assign(month=pd.period_range("2020-01", periods=100, freq="M")).to_pickle(tmp_path / f"{n}.pkl")
    read(tmp_path / "*.pkl", allow_unsafe_types=True).to_mds(tmp_path / "out")
    back = read(tmp_path / "out").to_pandas()
    assert (back["name"].nunique(), back["month"][1], back["bin"][0]) == (200, "2020-02", frame["bin"][0])


def test_a_resume_notices_another_filter(tmp_path):
    pq.write_table(pa.table({"x": range(99)}), path := tmp_path / "a.parquet")
    read(path, filters=pc.field("x").isin(range(50))).to_mds(tmp_path / "out")
    with pytest.raises(ExistsError, match="other inputs"):
        changed = pc.field("x").isin([*range(25), 98, *range(26, 50)])
        read(path, filters=changed).to_mds(tmp_path / "out", mode="resume")


def test_codes_unnamed_columns_and_broken_links(tmp_path, caplog):
    saved(tmp_path, "a.csv", ",Unnamed: 0,code\n0,1,12E3\n,,\n")
    assert list(read(tmp_path)) == [{"Unnamed: 0.1": 0, "Unnamed: 0": 1, "code": "12E3"}]
    assert "on line 3" in caplog.text
    (tmp_path / "b.csv").symlink_to("nowhere")
    with pytest.raises(NotFoundError, match=r"b\.csv"):
        list(read(tmp_path))


def test_widening_one_column_leaves_the_declared_ones_as_they_were_stored(tmp_path):
    mdsformat.register_encoding("tagged", encode=lambda text: b"<" + text.encode(), decode=bytes.decode, replace=True)
    (tmp_path / "blob").write_bytes(b"contents")
    rows = [{"x": x, "path": str(tmp_path / "blob"), "tag": "a"} for x in (1, None)]
    for number, record in enumerate(rows):
        (tmp_path / f"{number}.jsonl").write_text(json.dumps(record))
    source = read(tmp_path / "*.jsonl", dtype={"path": "file", "tag": "tagged"})
    source.to_mds(tmp_path / "out", num_workers=1)
    assert list(RandomAccessDataset(tmp_path / "out")) == [
        {"x": x, "path": b"contents", "tag": "<a"} for x in (1, None)
    ]
