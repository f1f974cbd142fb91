import struct

import numpy as np
import pytest
from torch.utils.data import DataLoader

from mdsformat import (
    ConfigError,
    CorruptDataError,
    EncodeError,
    Encoding,
    RandomAccessDataset,
    StreamingDataLoader,
    StreamingDataset,
    UnknownEncodingError,
    register_encoding,
)
from mdsformat.encodings import registry
from tests.support import python, write


class Point(Encoding):
    size = 8

    def encode(self, value):
        return struct.pack("<ii", *value)

    def decode(self, data):
        return struct.unpack("<ii", data)


def test_classes_and_functions_work_inside_lists(tmp_path):
    assert register_encoding("point")(Point) is Point
    register_encoding("upper", encode=lambda text: text.upper().encode(), decode=bytes.decode)
    write(tmp_path, {"p": "list[point]", "u": "optional[list[upper]]"}, [{"p": [(1, 2)], "u": ["a"]}])
    assert list(RandomAccessDataset(tmp_path)) == [{"p": [(1, 2)], "u": ["A"]}]


def test_a_spawned_worker_gets_the_encoding(tmp_path):
    register_encoding("point", Point)
    dataset = StreamingDataset(local=write(tmp_path, {"p": "point"}, [{"p": (1, 2)}]))
    assert list(DataLoader(dataset, num_workers=1, multiprocessing_context="spawn")) == [{"p": [(1, 2)]}]


def test_an_entry_point_registers_an_encoding(tmp_path):
    (meta := tmp_path / "plugin-1.dist-info").mkdir()
    (meta / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (meta / "entry_points.txt").write_text("[mdsformat.encodings]\nshout = plugin:Shout\n")
    (tmp_path / "plugin.py").write_text(
        "class Shout:\n def encode(self, v): return v.encode()\n def decode(self, d): return d.decode().upper()"
    )
    code = """
        import sys, mdsformat
        with mdsformat.MDSWriter(columns={"x": "list[shout]"}, out=sys.argv[1]) as writer:
            writer.write({"x": ["hi"]})
        print(mdsformat.LocalDataset(sys.argv[1])[0]["x"])
    """
    assert python(code, tmp_path / "out", PYTHONPATH=str(tmp_path)) == "['HI']\n"


def test_an_unregistered_encoding_says_how_to_register_it_unless_left_out(tmp_path):
    register_encoding("point", Point)
    write(tmp_path, {"p": "point", "z": "int"}, [{"p": (1, 2), "z": 3}])
    del registry._custom["point"]
    with pytest.raises(UnknownEncodingError, match=r"index.json: column 'p'.*register_encoding\('point'"):
        RandomAccessDataset(tmp_path)
    assert list(RandomAccessDataset(tmp_path, columns=["z"])) == [{"z": 3}]


def test_a_redefined_builtin_name_wins_and_is_never_misread(tmp_path):
    functions = {"encode": lambda a: a.tobytes(), "decode": lambda data: np.frombuffer(data, "uint32").copy()}
    with pytest.raises(ConfigError, match="replace=True"):
        register_encoding("uint32", **functions)
    register_encoding("uint32", **functions, replace=True)
    write(tmp_path, {"x": "uint32"}, [{"x": np.arange(3, dtype="uint32")}] * 2)
    (batch,) = StreamingDataLoader(StreamingDataset(local=tmp_path), batch_size=2)
    assert batch["x"].tolist() == [[0, 1, 2]] * 2
    del registry._custom["uint32"]
    with pytest.raises(ConfigError, match="redefined"):
        RandomAccessDataset(tmp_path)


@pytest.mark.parametrize("result", [b"too long", "text"])
def test_an_encoding_is_held_to_its_contract(tmp_path, result):
    register_encoding("broken", encode=lambda _: result, decode=bytes, size=4)
    with pytest.raises(EncodeError, match="column 'x'"):
        write(tmp_path, {"x": "broken"}, [{"x": 1}])


@pytest.mark.parametrize(("encoding", "value"), [("dropping", b""), ("list[dropping]", [b"a", b"", b"b"])])
def test_a_bulk_form_that_drops_a_value_cannot_shift_the_others(tmp_path, encoding, value):
    class Dropping(Encoding):
        encode = decode = staticmethod(bytes)

        def decode_many(self, items):
            return list(filter(None, items))

    register_encoding("dropping", Dropping, replace=True)
    write(tmp_path, {"x": encoding}, [{"x": value}] * 20)
    with pytest.raises((ValueError, CorruptDataError), match="did not return one value for each"):
        list(RandomAccessDataset(tmp_path))
