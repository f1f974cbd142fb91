import json
import subprocess
import sys
from html.parser import HTMLParser

import pytest
from PIL import Image

from mdsformat import RandomAccessDataset, read
from tests.support import cli, files, python, row, stored_ids, write, write_ids

HOSTILE = "<script>alert(1)</script>\x1b[2J\x9b"


def facts(*arguments):
    return json.loads(cli(*arguments, "--json").stdout)


def test_convert_in_both_directions(tmp_path):
    write_ids(tmp_path / "a", 30)
    for source, out in [("a", "b.parquet"), ("b.parquet", "c.jsonl.gz"), ("c.jsonl.gz", "d")]:
        assert facts("convert", tmp_path / source, tmp_path / out)["samples"] == 30
    cli("convert", tmp_path / "a", tmp_path / "d", tmp_path / "e", "--compression=zstd", "--size-limit=1mb")
    assert stored_ids(tmp_path / "e") == list(range(30)) * 2
    assert facts("info", tmp_path / "e")["compression"] == ["zstd"]
    cli("convert", tmp_path / "c.jsonl.gz", tmp_path / "e", "--overwrite", "--columns=id", "--dtype=id=int8")
    assert facts("info", tmp_path / "e")["columns"] == [{"name": "id", "encoding": "int8", "portable": True}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["info", "missing"], "missing/index.json: not found"),
        (["convert", "bad.jsonl", "out"], "bad.jsonl, line 2: is not valid JSON"),
        (["convert", "data", "data"], "--mode overwrite"),
        (["convert", "data", "bad.jsonl"], "--overwrite"),
        (["convert", "bad.jsonl", "out", "--sep=;"], "sep"),
        (["preview", "data", "-o", "bad.jsonl"], "is not a preview"),
        (["reindex", "data"], "--overwrite"),
    ],
)
def test_errors_are_one_line_and_change_nothing(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_ids("data", 1), (tmp_path / "bad.jsonl").write_text('{"a": 1}\n{\n')
    before, result = files(tmp_path), cli(*arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n"), files(tmp_path)) == (1, "", 1, before)
    assert message in result.stderr


def test_data_stays_text_in_a_terminal_and_a_page(tmp_path):
    columns = {HOSTILE: "str", "image": "png", "flag": "bool"}
    write(tmp_path, columns, [{HOSTILE: HOSTILE, "image": Image.new("P", (3, 2)), "flag": True}])
    info, head = cli("info", tmp_path).stdout, cli("head", tmp_path).stdout
    assert "bool  (mosaicml-streaming cannot read it)" in info and "<P image 3 x 2>" in head
    assert (info + head + cli("head", tmp_path, "--json").stdout).replace("\n", "").isprintable()
    assert facts("head", tmp_path)[HOSTILE] == HOSTILE
    cli("preview", tmp_path, "-o", tmp_path / "page.html")
    for page in ((tmp_path / "page.html").read_text(), RandomAccessDataset(tmp_path)._repr_html_()):
        parser, tags = HTMLParser(), {}
        parser.handle_starttag = tags.__setitem__
        parser.feed(page)
        assert "script" not in tags and "rect" in tags and dict(tags["img"])["src"].startswith("data:")


def test_merge_reindex_and_verify(tmp_path):
    write_ids(tmp_path / "2", 15), write_ids(tmp_path / "10", range(15, 20))
    (tmp_path / "2/index.json").unlink()
    assert facts("reindex", tmp_path / "2") == {"samples": 15}
    assert facts("merge", tmp_path) == {"samples": 20, "shards": 3}
    assert list(read(tmp_path)) == list(map(row, range(20)))
    assert cli("verify", tmp_path).stdout == "ok: 20 samples in 3 shards\n"
    (tmp_path / "10/shard.00000.mds").write_bytes(b"")
    assert (cli("verify", tmp_path).exit_code, len(facts("verify", tmp_path)["problems"])) == (1, 1)


def test_the_cache_is_shown_and_cleared_but_for_what_is_in_use(tmp_path):
    before = files(write_ids(tmp_path, 30, compression="zstd"))
    reading = RandomAccessDataset(tmp_path)
    python("import sys, mdsformat; list(mdsformat.RandomAccessDataset(sys.argv[1]))", tmp_path)
    assert reading[0] == row(0)
    assert [(own["source"], own["shards"]) for own in facts("cache", "show")["datasets"]] == [(str(tmp_path), 3)]
    cleared = facts("cache", "clear")
    assert (cleared["deleted_shards"], cleared["shards_in_use"]) == (2, 1)
    assert (facts("cache", "clear", tmp_path)["deleted_shards"], files(tmp_path)) == (0, before)


def test_info_loads_nothing_heavy(tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "mdsformat", "info", write_ids(tmp_path, 3)]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("3 samples in 1 shard\n")
    assert not {"torch", "pyarrow", "pandas"} & set(done.stderr.split())
