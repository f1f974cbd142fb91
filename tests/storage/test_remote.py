import os
import shutil
import time
from types import SimpleNamespace

import pytest

from mdsformat import (
    CacheError,
    ConfigError,
    CorruptDataError,
    ExistsError,
    ForbiddenError,
    MDSWriter,
    NotFoundError,
    RandomAccessDataset,
    StorageError,
    Stream,
    StreamingDataLoader,
    StreamingDataset,
    merge_index,
    verify,
)
from mdsformat.storage.store import Patience
from mdsformat.storage.urls import open_store
from tests.support import COLUMNS, batch_ids, files, finished, flat, ids, python, row, stored_ids, write, write_ids


def downloads(web):
    return [count for path, count in web.gets.items() if "shard" in path]


@pytest.fixture(params=["folder", "http", "s3"])
def place(request, web):
    """Where to write, and where to read the same from."""
    if request.param == "s3":
        return (request.getfixturevalue("s3"),) * 2
    return web.folder, web.url if request.param == "http" else web.folder


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_every_back_end_reads_in_the_parent_and_then_in_workers(place, tmp_path, compression):
    write_ids(place[0], 60, compression=compression)
    dataset = StreamingDataset(remote=place[1], local=tmp_path / "cache", shuffle=True)
    assert dataset[0] == row(0)
    context = "spawn" if compression else "fork"
    loader = StreamingDataLoader(dataset, 4, num_workers=1, multiprocessing_context=context)
    assert sorted(flat(batch_ids(loader))) == list(range(60))
    assert verify(place[1]).samples == 60
    assert stored_ids(tmp_path / "cache") == list(range(60))


def test_a_rewritten_remote_is_noticed_with_equal_sizes_and_no_hashes(place, tmp_path):
    write_ids(tmp_path / "old", 30, hashes=[]), write_ids(tmp_path / "new", range(100, 130), hashes=[])

    def upload(name):
        for basename, data in files(tmp_path / name).items():
            open_store(place[0]).write(basename, [data])

    upload("old")
    opened = StreamingDataset(remote=place[1], local=tmp_path / "other")
    assert (opened[0], stored_ids(Stream(remote=place[1]))) == (row(0), list(range(30)))
    time.sleep(1.1 * str(place[1]).startswith("http"))
    upload("new")
    with pytest.raises(StorageError, match="rewritten"):
        opened[29]
    assert stored_ids(Stream(remote=place[1])) == list(range(100, 130))


def test_modes_and_merging_on_s3(s3, tmp_path):
    with pytest.raises(ZeroDivisionError):
        write(f"{s3}/a", COLUMNS, (row(i) if i < 25 else 1 / 0 for i in range(30)), size_limit=855)
    write_ids(write_ids(f"{s3}/a", range(20, 30), mode="resume"), [30], mode="append")
    with pytest.raises(ExistsError):
        write_ids(f"{s3}/a", 1)
    superseded = MDSWriter(columns=COLUMNS, out=f"{s3}/b")
    write_ids((tmp_path, f"{s3}/b"), [31], mode="overwrite", keep_local=True)
    with pytest.raises(ExistsError, match="another writer"):
        superseded.finish()
    merge_index(s3)
    assert (stored_ids(s3), stored_ids(tmp_path)) == (list(range(32)), [31])


@pytest.mark.parametrize("fault", [503, "stall", "cut", "reset", "garbage"])
@pytest.mark.parametrize("client", ["http", "s3"])
def test_faults_are_retried_and_then_named(web, tmp_path, fault, client):
    write_ids(web.folder / "bucket", 30)
    options = {"remote": f"{web.url}/bucket", "download_timeout": 1, "download_retry": 1}
    if client == "s3":
        options |= {"remote": "s3://bucket", "storage_options": {"endpoint_url": web.url, "anon": True}}
    web.faults += [fault]
    assert ids(StreamingDataset(local=tmp_path / "a", **options)) == list(range(30))
    web.faults += [fault] * 9
    with pytest.raises((StorageError, CorruptDataError), match=r"shard\.00001\.mds"):
        list(StreamingDataset(local=tmp_path / "b", **options))


@pytest.mark.parametrize(("status", "error"), [(404, NotFoundError), (403, ForbiddenError)])
def test_final_answers_fail_at_once_and_show_no_credentials(web, status, error):
    write_ids(web.folder, 30)
    web.faults += [status]
    with pytest.raises(error, match=f"{web.url}/shard.00001.mds") as raised:
        list(StreamingDataset(remote=f"{web.url}?token=hunter2"))
    assert "hunter2" not in str(raised.getrepr(style="native", chain=True)).replace('token=hunter2"', "")


def test_a_busy_server_is_asked_as_often_as_allowed_and_no_log_shows_credentials(web, caplog):
    write_ids(web.folder, 30)
    web.faults += [503] * 9
    with pytest.raises(StorageError, match="after 2 attempts"):
        open_store(f"{web.url}?token=hunter2", None, Patience(1, 60)).read("shard.00001.mds")
    assert "hunter2" not in caplog.text and len(web.faults) == 7


@pytest.mark.parametrize("serves_ranges", [False, True])
def test_a_range_comes_from_any_web_server_with_the_users_headers(web, serves_ranges):
    web.folder.mkdir(exist_ok=True)
    (web.folder / "file").write_bytes(data := bytes(range(200)))
    web.serves_ranges = serves_ranges
    store = open_store(web.url, {"headers": {"Authorization": "Bearer x"}})
    for start, stop in [(0, 10), (10, 30), (199, 200), (0, 200)]:
        assert store.read("file", (start, stop)) == data[start:stop]
        assert (web.last["Range"], web.last["Authorization"]) == (f"bytes={start}-{stop - 1}", "Bearer x")


@pytest.mark.parametrize("hashes", [None, ["sha1"]])
def test_each_shard_is_downloaded_once_and_again_only_if_damaged(web, tmp_path, hashes):
    write_ids(web.folder, 100, hashes=hashes)
    for _ in range(2):
        dataset = StreamingDataset(remote=web.url, local=tmp_path / "cache", shuffle=True)
        assert len(list(StreamingDataLoader(dataset, 5, num_workers=2))) == 20
    assert downloads(web) == [1] * 10
    shard = tmp_path / "cache/shard.00003.mds"
    shard.write_bytes(shard.read_bytes().replace(b"sample", b"simple"))
    assert ids(StreamingDataset(remote=web.url, local=tmp_path / "cache")) == list(range(100))
    assert sum(downloads(web)) == 11


def test_a_limit_holds_spares_local_data_and_costs_few_downloads(web, tmp_path):
    write_ids(web.folder, 8000, per_shard=200)
    before, limit = files(write_ids(tmp_path / "own", range(8000, 8100))), 150_000
    streams = [Stream(remote=web.url, local=tmp_path / "cache"), Stream(local=tmp_path / "own")]
    with pytest.raises(ConfigError, match=r"need \d+ bytes"):
        StreamingDataset(streams=streams, cache_limit="20kb")
    seen = []
    for batch in StreamingDataLoader(
        StreamingDataset(streams=streams, cache_limit=limit, shuffle=True), 20, num_workers=2
    ):
        seen += batch["id"].tolist()
        assert len(list((tmp_path / "cache").glob("*.mds"))) * 13_000 <= limit
    assert sorted(seen) == list(range(8100))
    assert sum(downloads(web)) <= 40 * 1.5
    with pytest.raises(CacheError, match="different dataset"):
        StreamingDataset(remote=web.url, local=tmp_path / "own", cache_limit=limit)
    assert files(tmp_path / "own") == before


def test_a_list_of_ids_may_repeat_and_span_more_shards_than_the_limit_holds(web, tmp_path):
    write_ids(web.folder, 2000, per_shard=200)
    wanted = [1999, 0, 0, 205, *range(1990, 0, -37), 205]
    dataset = StreamingDataset(remote=web.url, local=tmp_path / "cache", cache_limit="60kb")
    assert dataset[wanted] == [StreamingDataset(local=web.folder)[at] for at in wanted]


JOB = """
    import os, pathlib, sys, mdsformat
    remote, local, seed, fatal = sys.argv[1:]
    if fatal:
        real = getattr(pathlib.Path, fatal)
        def dying(path, *arguments, **options):
            if path.exists() and (path.suffix == ".raw-part" or (path.suffix, fatal) == (".mds", "unlink")):
                os.kill(os.getpid(), 9)
            return real(path, *arguments, **options)
        setattr(pathlib.Path, fatal, dying)
    options = {"shuffle": True, "shuffle_seed": int(seed), "cache_limit": "60kb"}
    dataset = mdsformat.StreamingDataset(remote=remote, local=local, **options)
    assert sorted(sample["id"] for sample in dataset) == list(range(2000))
"""


def test_four_jobs_share_a_small_cache_after_kills_in_a_download_and_an_eviction(web, tmp_path):
    write_ids(web.folder, 2000, per_shard=100, compression="zstd")
    for fatal in ("replace", "unlink"):
        assert python(JOB, web.url, tmp_path / "cache", 0, fatal, check=False) == -9
    for job in [python(JOB, web.url, tmp_path / "cache", seed, "", wait=False) for seed in range(4)]:
        finished(job)
    assert sum(map(len, files(tmp_path / "cache").values())) <= 60 * 1024


def test_a_kill_during_an_upload_publishes_nothing_and_resumes(s3):
    code = """
        import os, sys
        from mdsformat.storage.s3 import S3Store
        from tests.support import write_ids
        real = S3Store._write
        S3Store._write = lambda s, name, *rest: os.kill(os.getpid(), 9) if "00004" in name else real(s, name, *rest)
        write_ids(sys.argv[1], 100, max_workers=1)
    """
    assert python(code, s3, check=False) == -9
    with pytest.raises(NotFoundError, match=r"index\.json"):
        stored_ids(s3)
    assert stored_ids(write_ids(s3, range(40, 100), mode="resume")) == list(range(100))


@pytest.mark.parametrize("trouble", ["full disk", "kill"])
def test_a_decompression_that_stops_halfway_leaves_a_usable_cache_and_no_litter(web, tmp_path, trouble):
    write_ids(web.folder, 60_000, per_shard=30_000, compression="zstd")
    (temporary := tmp_path / "temp").mkdir()
    code = """
        import os, resource, sys, mdsformat
        from mdsformat.format import compression
        dataset, real = mdsformat.RandomAccessDataset(sys.argv[1]), compression._read_pieces
        def dying(stream):
            yield next(real(stream))
            os.kill(os.getpid(), 9)
        if sys.argv[2] == "kill":
            compression._read_pieces = dying
        else:
            resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
        try:
            dataset[0]
        except mdsformat.CacheError as error:
            sys.exit(7 if "cannot cache shard.00000.mds" in str(error) else 1)
    """
    assert python(code, web.url, trouble, check=False, TMPDIR=str(temporary)) == (-9 if trouble == "kill" else 7)
    assert stored_ids(web.url) == list(range(60_000))
    assert not os.listdir(temporary)


def test_the_default_cache_is_private_and_leaves_half_the_disk(web, user_cache, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in user_cache.rglob("*.mds"))

    write_ids(web.folder, 4000, per_shard=100)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=200_000 - used()))
    dataset = RandomAccessDataset(web.url)
    for at in range(0, 4000, 100):
        assert dataset[at] == row(at)
        assert used() <= 120_000
    assert (user_cache / "shards").stat().st_mode & 0o777 == 0o700


def test_prefetch_runs_on_into_the_next_subepoch(web):
    write_ids(web.folder, 400)
    samples = iter(StreamingDataset(remote=web.url, shuffle=True, subepochs=4))
    touched = {next(samples)["id"] // 10 for _ in range(100)}
    deadline = time.monotonic() + 20
    while len(downloads(web)) <= len(touched) and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(touched) < len(downloads(web)) < 30


@pytest.mark.parametrize("hashes", [None, []])
def test_shards_that_another_program_cached_are_used_if_good_and_never_touched(tmp_path, hashes):
    cache = shutil.copytree(write_ids(tmp_path / "remote", 30, hashes=hashes), tmp_path / "cache")
    (cache / "shard.00001.mds").write_bytes((cache / "shard.00001.mds").read_bytes().replace(b"sample", b"simple"))
    before = files(cache)
    assert ids(StreamingDataset(remote=tmp_path / "remote", local=cache)) == list(range(30))
    assert files(cache).items() >= before.items()
    assert len(list(cache.glob(".mdsformat/*.receipt"))) == 1


def test_keep_zip_and_validate_hash(tmp_path):
    remote = write_ids(tmp_path / "remote", 5, compression="gz", hashes=["sha1"])
    assert len(list(StreamingDataset(remote=remote, local=tmp_path / "a", keep_zip=True, validate_hash="sha1"))) == 5
    assert {"shard.00000.mds", "shard.00000.mds.gz"} <= files(tmp_path / "a").keys()
    with pytest.raises(ConfigError, match="validate_hash='md5'"):
        StreamingDataset(remote=remote, validate_hash="md5")


def test_any_fsspec_scheme_works(tmp_path):
    url = f"memory://{tmp_path.name}"
    write_ids(f"{url}/a", 25, compression="zstd"), write_ids(f"{url}/b", [25], hashes=[])
    merge_index(url)
    assert (ids(StreamingDataset(remote=url)), verify(url).samples) == (list(range(26)), 26)


def test_a_public_bucket_needs_no_keys(web, tmp_path, monkeypatch):
    write_ids(web.folder / "bucket", 15)
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    for name in ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE"):
        monkeypatch.setenv(name, str(tmp_path / "none"))
    assert stored_ids("s3://bucket", storage_options={"endpoint_url": web.url}) == list(range(15))
