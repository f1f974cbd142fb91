"""The parsers, each as a function of arbitrary bytes that may raise only our own errors."""

import datetime as dt
import json
from decimal import Decimal

import numpy as np
from PIL import Image

from mdsformat.errors import MDSError
from mdsformat.format import compression, shard
from mdsformat.format.decoder import SampleDecoder
from mdsformat.format.encoder import SampleEncoder
from mdsformat.format.index import Index, ShardConfig, index_bytes

PICTURE, NOW = Image.new("RGB", (3, 2), "red"), dt.datetime(2020, 1, 2, 3, tzinfo=dt.UTC)
VALUES = {
    "str": "é",
    "json": {"a": [1, 2.5, None, float("nan"), 2**70]},
    "str-list": ["a", "", "é"],
    "list[list[optional[int16]]]": [[1, None], []],
    "list[float32]": [1.5, 2],
    "ndarray": np.ones((2, 3), np.int8),
    "ndarray:uint16": np.arange(3),
    "list[ndarray:int8:2]": [[1, 2]],
    "msgpack": {1: (np.ones(2), np.array([None]), 2**70, NOW, Decimal(1), np.int8(1))},
    "str_int": 10**700,
    "str_float": 0.5,
    "str_decimal": Decimal("1.5"),
    "timestamp": NOW,
    "time": NOW.timetz(),
    "optional[date]": NOW.date(),
    "optional[duration]": dt.timedelta(1),
    "pil": PICTURE,
    "png": PICTURE,
    "jpeg_array": [PICTURE],
}
CODECS = (None, *compression.EXTENSIONS)


def _config(encoder):
    return ShardConfig(column_names=encoder.names, column_encodings=encoder.stored, column_sizes=encoder.sizes)


ENCODERS = [SampleEncoder({"x": name}) for name in VALUES]
DECODERS = [SampleDecoder(_config(encoder), None, False, "fuzz") for encoder in ENCODERS]


def parse_index(data):
    index = Index.parse(data, "fuzz")
    for config in index.configs:
        SampleDecoder(config, None, False, "fuzz")
    return list(index)


def parse_shard(data):
    """The first byte picks the codec."""
    codec = CODECS[data[0] % len(CODECS)] if data else None
    raw = b"".join(compression.decompress(codec, data[1:], 1 << 20, "fuzz")) if codec else data[1:]
    info = shard.describe_shard(raw, "shard.00000.mds", "fuzz")
    decoder = SampleDecoder(info, None, False, "fuzz")
    return list(decoder.decode_shard(*shard.load_shard(raw, info.raw_data, info, "fuzz"), "fuzz"))


def parse_value(data):
    """The first byte picks the encoding. A value that decodes in bulk must also decode alone."""
    decoder, record = DECODERS[data[0] % len(DECODERS) if data else 0], len(data[1:]).to_bytes(4, "little") + data[1:]
    # Arrow decodes only large blocks, and images would take too long in those.
    copies = 64 if len(record) % 2 and decoder.encodings["x"].light else 2
    found = list(decoder.decode_shard(record * copies, np.arange(copies + 1) * len(record), "fuzz"))
    decoder.decode_one(record, record, 0, len(record), {})
    return found


def _shard(codec):
    samples = {name: VALUES[name] for name in ("str", "json", "str-list", "ndarray")} | {"int8": 1, "bool": True}
    encoder = SampleEncoder({name: name for name in samples})
    record = encoder.encode(samples, 0)
    raw = shard.pack_header(np.array([1, 2], np.uint32) * len(record), _config(encoder).to_bytes()) + record * 2
    return b"".join(compression.compress(codec, [raw])) if codec else raw


_ENTRY = shard.describe_shard(_shard("zstd"), "shard.00000.mds.zstd", "fuzz")
_INDEX = index_bytes([_ENTRY]).replace(b'"compression": null', b'"compression": "zstd"')
# Each target, with well-formed inputs to start from.
TARGETS = {
    "index": (
        parse_index,
        [
            _INDEX.replace(b'["bool"', b"[" + json.dumps(name).encode(), 1)
            for name in ("bool", "list[ndarray:int8:2,3]")
        ],
    ),
    "shard": (parse_shard, [bytes([number]) + _shard(codec) for number, codec in enumerate(CODECS)]),
    "value": (
        parse_value,
        [bytes([n]) + ENCODERS[n].encode({"x": value}, 0)[4:] for n, value in enumerate(VALUES.values())],
    ),
}


def survives(target, data):
    """Return whether the input parsed. Any error but one of ours is a finding."""
    try:
        TARGETS[target][0](data)
    except MDSError:
        return False
    return True
