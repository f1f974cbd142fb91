import gc
import json
import pickle

import numpy as np
import pytest

from mdsformat import (
    ConfigError,
    CorruptDataError,
    Encoding,
    LocalDataset,
    RandomAccessDataset,
    StreamingDataset,
    merge_index,
    register_encoding,
)
from tests.support import edit_index, files, ids, python, row, same, stored_ids, write, write_ids


def test_every_kind_of_index(tmp_path):
    write_ids(tmp_path / "train", 50)
    dataset = LocalDataset(tmp_path, "train")
    assert ids([dataset[-1], dataset[np.int32(3)], dataset.get_item(49)]) == [49, 3, 49]
    assert ids(dataset[45:2:-2]) == list(range(45, 2, -2))
    assert ids(dataset[[7, 7, -2] * 9]) == [7, 7, 48] * 9
    assert dataset[np.array([[1], [2]])] == [[row(1)], [row(2)]]
    assert dataset.locate(23)[1:] == (2, 3, str(tmp_path / "train/shard.00002.mds"))
    for bad in (50, -51, [0, 50], [True]):
        with pytest.raises(IndexError):
            dataset[bad]
    assert pickle.loads(pickle.dumps(dataset))[4] == row(4)


def test_samples_are_fresh_and_their_arrays_are_their_own(tmp_path):
    sample = {"a": np.arange(3), "b": np.zeros(2), "c": np.zeros(200), "l": [1]}
    columns = {"a": "ndarray", "b": "ndarray:float64:2", "c": "ndarray:float64:200", "l": "json"}
    dataset = RandomAccessDataset(write(tmp_path, columns, [sample] * 2))
    for found in (dataset[0], *dataset, *dataset[[0] * 20]):
        assert same(found, sample)
        for name in "abc":
            assert (
                memoryview(found[name] if found[name].base is None else found[name].base).nbytes == found[name].nbytes
            )
            found[name] += 1
        found["l"].append(2)


@pytest.mark.parametrize(("encoding", "value"), [("int", int), ("str", str)])
def test_ten_thousand_columns_come_back_from_several_shards(tmp_path, encoding, value):
    rows = [{f"c{n}": value(n + i) for n in range(10_000)} for i in range(3)]
    write(tmp_path, dict.fromkeys(rows[0], encoding), rows, size_limit=1)
    assert list(RandomAccessDataset(tmp_path)) == rows


def test_a_view_that_an_encoding_keeps_outlives_its_dataset(tmp_path):
    class Keeping(Encoding):
        takes_views = True
        encode = decode = staticmethod(lambda value: value)

    register_encoding("keeping", Keeping, replace=True)
    rows = [{"x": bytes([i]) * 5000} for i in range(9)]
    views = [s["x"] for s in RandomAccessDataset(write(tmp_path, {"x": "keeping"}, rows, size_limit=12_000))]
    gc.collect()
    assert {type(view) for view in views} == {memoryview}
    assert list(map(bytes, views)) == [row["x"] for row in rows]


def test_only_the_chosen_columns_are_decoded(tmp_path):
    columns = {"a": "int8", "b": "json", "c": "int16", "d": "int32", "e": "str"}
    shard = (
        write(tmp_path, columns, [{"a": 1, "b": [77], "c": 3, "d": 4, "e": "x"}] * 20, hashes=[]) / "shard.00000.mds"
    )
    shard.write_bytes(shard.read_bytes().replace(b"[77]", b"[77,"))
    assert list(RandomAccessDataset(tmp_path, columns=["e", "a", "d"])) == [{"a": 1, "d": 4, "e": "x"}] * 20
    with pytest.raises(CorruptDataError, match=r"sample 0 \(id 0\), column 'b'"):
        list(RandomAccessDataset(tmp_path))
    with pytest.raises(ConfigError, match="has no column 'z'"):
        RandomAccessDataset(tmp_path, columns=["z"])


def test_shards_may_differ_in_columns_be_empty_or_lie_behind_links(tmp_path):
    write_ids(tmp_path / "elsewhere", 20)
    write(tmp_path / "all/b", {"id": "int8"}, [{"id": i} for i in range(20, 40)])
    (tmp_path / "all/a").symlink_to(tmp_path / "elsewhere")
    merge_index(tmp_path / "all")
    edit_index(tmp_path / "all", lambda index: index["shards"].insert(1, index["shards"][0] | {"samples": 0}))
    found = sorted(StreamingDataset(local=tmp_path / "all", shuffle=True), key=lambda sample: sample["id"])
    assert found == [row(i) if i < 20 else {"id": i} for i in range(40)]


def test_several_datasets_read_as_one_and_an_empty_one_reads_as_nothing(tmp_path):
    parts = [write_ids(tmp_path / "a", 12), write_ids(tmp_path / "b", 0), write_ids(tmp_path / "c", [12, 13])]
    assert stored_ids(parts) == list(range(14))
    assert list(StreamingDataset(local=parts[1], shuffle=True)) == []


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_reading_never_writes_in_the_folder(tmp_path, compression):
    before = files(write_ids(tmp_path, 40, compression=compression)), tmp_path.stat().st_mtime_ns
    tmp_path.chmod(0o555)
    datasets = [StreamingDataset(local=tmp_path), StreamingDataset(local=tmp_path, remote=tmp_path)]
    assert [ids(dataset) for dataset in datasets] == [list(range(40))] * 2
    assert (files(tmp_path), tmp_path.stat().st_mtime_ns) == before


def test_twenty_thousand_shards_and_many_datasets_fit_in_256_descriptors(tmp_path):
    entry = json.loads((write_ids(tmp_path / "one", 2) / "index.json").read_text())["shards"][0]
    data, entries = (tmp_path / "one/shard.00000.mds").read_bytes(), []
    for number in range(20_000):
        (tmp_path / f"{number}.mds").write_bytes(data)
        entries.append(entry | {"raw_data": entry["raw_data"] | {"basename": f"{number}.mds"}})
    (tmp_path / "index.json").write_text(json.dumps({"version": 2, "shards": entries}))
    code = """
        import resource, sys, mdsformat
        resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
        many = [mdsformat.StreamingDataset(local=sys.argv[1] + "/one") for _ in range(300)]
        assert all(len(list(dataset)) == 2 for dataset in many)
        count = most = 0
        for count, _ in enumerate(mdsformat.StreamingDataset(local=sys.argv[1], shuffle=True, shuffle_algo="naive"), 1):
            if count % 2000 == 0 and sys.platform == "linux":
                most = max(most, open("/proc/self/maps").read().count(".mds"))
        print(count, most < 4200)
    """
    assert python(code, tmp_path) == "40000 True\n"


def test_a_notebook_shows_text_as_text(tmp_path):
    page = RandomAccessDataset(write(tmp_path, {"<b>": "str"}, [{"<b>": "<script>\x1b"}]))._repr_html_()
    assert "&lt;script&gt;\\x1b" in page
    assert "<script>" not in page
    assert "<b>" not in page


def test_any_column_name_and_any_number_of_columns(tmp_path):
    names = ["sample", "end", "name0", "'] = 1\nraise SystemExit #", "{0}", *(f"c{n}" for n in range(3000))]
    columns = {name: ("str", "int", "json")[n % 3] for n, name in enumerate(names)}
    sample = {name: (name, n, [n])[n % 3] for n, name in enumerate(names)}
    write(tmp_path, columns, [sample])
    assert RandomAccessDataset(tmp_path)[0] == sample
    assert RandomAccessDataset(tmp_path, columns=names[3:5])[0] == {name: sample[name] for name in names[3:5]}
