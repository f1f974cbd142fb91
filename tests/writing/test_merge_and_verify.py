import os
import shutil

import pytest

from mdsformat import ConfigError, CorruptDataError, ExistsError, NotFoundError, merge_index, rebuild_index, verify
from tests.support import files, stored_ids, write, write_ids


@pytest.fixture
def parts(tmp_path):
    for name, numbers in {"a/part10": range(30, 45), "a/part2": range(30), "b/x/y": range(45, 50), "c": []}.items():
        write_ids(tmp_path / name, numbers, compression="zstd" if "x" in name else None)
    return tmp_path


def test_merging_is_natural_deep_and_repeatable(parts):
    merge_index(parts / "a")
    (parts / "link").symlink_to(parts / "b")
    for _ in range(2):
        merge_index(parts)
        assert stored_ids(parts) == list(range(50))


def test_merging_again_follows_parts_that_changed(parts):
    merge_index(parts / "a")
    merge_index(parts)
    write_ids(parts / "a/part10", [77], mode="overwrite")
    shutil.rmtree(parts / "b")
    merge_index(parts)
    assert stored_ids(parts) == [*range(30), 77]


def test_the_root_keeps_its_own_shards(tmp_path):
    write_ids(write_ids(tmp_path, 5) / "more", [5, 6])
    merge_index(tmp_path)
    assert stored_ids(tmp_path) == list(range(7))


def test_a_list_keeps_its_order_and_counts_nothing_twice(parts):
    merge_index([parts / "b/x/y/index.json", (str(parts / "a/part2/index.json"), ""), parts / "b/x/y"], parts)
    assert stored_ids(parts) == [*range(45, 50), *range(30)]
    with pytest.raises(ConfigError, match="not under"):
        merge_index([parts / "c/index.json"], parts / "a")


@pytest.mark.parametrize(("name", "error"), [("index.json", CorruptDataError), ("shard.00001.mds", NotFoundError)])
def test_an_incomplete_part_is_not_left_out_in_silence(parts, name, error):
    (parts / "a/part2" / name).unlink()
    with pytest.raises(error, match="part2"):
        merge_index(parts)


def test_overwriting_a_merged_dataset_removes_its_parts(parts):
    merge_index(parts)
    assert stored_ids(write_ids(parts, 2, mode="overwrite")) == [0, 1]
    assert sorted(os.listdir(parts)) == ["c", "index.json", "shard.00000.mds"]


def test_a_lost_index_is_rebuilt_byte_for_byte(parts):
    merge_index(parts)
    before = files(parts)
    with pytest.raises(ExistsError):
        rebuild_index(parts)
    (parts / "index.json").unlink()
    assert rebuild_index(parts) == 50
    assert files(parts) == before
    (parts / "a/part2/shard.00001.mds").unlink()
    with pytest.raises(CorruptDataError, match="gap"):
        rebuild_index(parts, overwrite=True)


def test_verify_reports_every_bad_shard_and_what_it_could_not_check(tmp_path):
    write(tmp_path, {"x": "int", "p": "pkl"}, [{"x": i, "p": i} for i in range(9)], size_limit=300, hashes=["sha1"])
    report = verify(tmp_path)
    assert (report.samples, list(report.skipped_columns), report.problems) == (9, ["p"], [])
    (tmp_path / "shard.00000.mds").unlink()
    (tmp_path / "shard.00001.mds").write_bytes((tmp_path / "shard.00001.mds").read_bytes()[:-1] + b"\1")
    first, second = verify(tmp_path, raise_on_problems=False).problems
    assert "shard.00000.mds: not found" in first
    assert "shard.00001.mds: its sha1" in second
