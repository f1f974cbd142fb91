import json

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from mdsformat import EncodeError, RandomAccessDataset, dataframe_to_mds, read
from mdsformat.convert import part_writer, sizes
from mdsformat.writing.batches import EncodedBatch
from tests.support import files

PROMPT, ROWS = "x" * 4000, 5000
REPEATED = pa.table({"prompt": pa.DictionaryArray.from_arrays(np.zeros(ROWS, np.int32), [PROMPT])})


@pytest.fixture
def batches(monkeypatch):
    """The rows and columns of each batch that is encoded."""
    shapes = []

    def encode(encoder, columns, first):
        shapes.append((len(found := EncodedBatch(encoder, columns, first)), len(columns)))
        return found

    monkeypatch.setattr(part_writer, "EncodedBatch", encode)
    return shapes


def lines(path, samples):
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))
    return path


@pytest.mark.parametrize("source", ["arrow", "pandas", "polars", "parquet", "parquet of categories"])
def test_a_repeated_value_counts_each_time(tmp_path, batches, source):
    if source.startswith("parquet"):
        pq.write_table(REPEATED, tmp_path / "a.parquet", store_schema="categories" in source)
        read(tmp_path / "a.parquet").to_mds(tmp_path / "out")
    else:
        views = pl.select(pl.repeat(PROMPT, ROWS).alias("prompt"))
        frame = {"arrow": REPEATED, "pandas": REPEATED.to_pandas(), "polars": views}[source]
        dataframe_to_mds(frame, mds_kwargs={"out": tmp_path / "out"})
    assert 1000 < max(batches)[0] < 1100
    assert list(RandomAccessDataset(tmp_path / "out")) == [{"prompt": PROMPT}] * ROWS


@pytest.mark.parametrize("kind", ["views", "dictionary", "categories"])
def test_a_slice_does_not_count_what_only_other_rows_use(kind):
    texts = pa.array([f"{number:4000}" for number in range(ROWS)])
    table = pa.table({"a": texts.cast(pa.string_view()) if kind == "views" else texts.dictionary_encode()})
    part = table.to_pandas().iloc[200:400] if kind == "categories" else table.slice(200, 200)
    assert 1000 < sizes.rows_like(part) < 1100


@pytest.mark.parametrize("as_pandas", [False, True])
def test_categories_are_not_judged_by_the_first_rows(as_pandas):
    texts = pa.array(["short"] * 100 + [f"{number:4000}" for number in range(ROWS)])
    table = pa.table({"a": texts.dictionary_encode()})
    assert 1000 < sizes.rows_like(table.to_pandas() if as_pandas else table) < 1100


def test_a_dictionary_that_is_not_stored_is_not_spelled_out(tmp_path):
    codes = pa.array(range(50), pa.int8())
    chunks = [pa.DictionaryArray.from_arrays(codes, [f"{letter}{n}" for n in range(100)]) for letter in "ab"]
    table = pa.table({"id": range(100), "unwanted": pa.chunked_array(chunks)})
    dataframe_to_mds(table, mds_kwargs={"out": tmp_path, "columns": {"id": "int"}})
    assert list(RandomAccessDataset(tmp_path)) == [{"id": n} for n in range(100)]


def test_fields_that_most_samples_lack_are_filled_a_few_rows_at_a_time(tmp_path, batches, monkeypatch):
    monkeypatch.setattr(sizes, "_BATCH_GAPS", 100)
    sparse, narrow = [{f"k{n % 10}": n} for n in range(45)], [{"k0": n} for n in range(45)]
    paths = [lines(tmp_path / "a.jsonl", sparse), lines(tmp_path / "b.jsonl", narrow)]
    read(paths).to_mds(tmp_path / "out")
    nothing = dict.fromkeys(f"k{n}" for n in range(10))
    assert list(RandomAccessDataset(tmp_path / "out")) == [nothing | sample for sample in sparse + narrow]
    assert list(read(paths[0])) == [nothing | sample for sample in sparse]
    assert max(rows * (columns - 1) for rows, columns in batches) <= 100
    for first, path in enumerate(paths):
        lines(path, [*(sparse, narrow)[first][:40], {"k0": 0.5}])
        with pytest.raises(EncodeError, match=rf"{path.name}, line 41: column 'k0'"):
            read(paths, dtype={"k0": "optional[int]"}).to_mds(tmp_path / "bad")
        lines(path, (sparse, narrow)[first])


def test_fields_named_by_ids_are_refused(tmp_path):
    path = lines(tmp_path / "a.jsonl", ({f"doc-{n}": 1} for n in range(50_000)))
    with pytest.raises(EncodeError, match=r"a\.jsonl, line 1 and after: the samples have over 10,000 more fields"):
        read(path).to_mds(tmp_path / "out")
    assert not files(tmp_path / "out")
    assert read(path, columns=["doc-7"]).to_mds(tmp_path / "out") == 50_000


@pytest.mark.parametrize("options", [{}, {"files_per_partition": 1}], ids=["in one partition", "over several"])
def test_that_limit_holds_over_files_and_spares_wide_records(tmp_path, monkeypatch, options):
    monkeypatch.setattr(sizes, "_MAX_GAPS", 3)
    paths = [lines(tmp_path / f"{n}.jsonl", [{f"doc-{n}": 1}]) for n in range(5)]
    with pytest.raises(EncodeError, match="more fields in all"):
        read(paths, **options).to_mds(tmp_path / "refused", num_workers=1)
    wide = lines(tmp_path / "wide.jsonl", [{f"doc-{n}": 1 for n in range(9)}, {}])
    assert read([wide, *paths], **options).to_mds(tmp_path / "out", num_workers=1) == 7
