"""Made-up samples, from a fixed seed."""

import io
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import cycle, islice

import numpy as np
from PIL import Image

_RNG = np.random.default_rng(1)
_VOCABULARY = np.array(["".join(_RNG.choice(list("etaoinshrdlucmfw"), n)) for n in _RNG.integers(2, 8, 8000)], object)
# Samples repeat only after this many bytes, which is far beyond what zstd looks back over.
_DISTINCT_BYTES = 16 << 20


def words(rng, count):
    """Roughly by Zipf's law."""
    return _VOCABULARY[(len(_VOCABULARY) ** rng.random(count)).astype(int) - 1].tolist()


def text(rng, count):
    return " ".join(words(rng, count))


def tokens(rng, count):
    return (50_000 ** rng.random(count)).astype(np.int32)


class JpegFile(bytes):
    def opened(self):
        return Image.open(io.BytesIO(self))


def jpeg(rng):
    coarse = Image.fromarray(rng.integers(256, size=(28, 28, 3), dtype=np.uint8))
    coarse.resize((224, 224), Image.BICUBIC).save(file := io.BytesIO(), "JPEG", quality=85)
    return JpegFile(file.getvalue())


@dataclass(frozen=True)
class Workload:
    columns: dict[str, str]
    make: Callable
    sample_bytes: int
    ragged: bool = False
    portable: dict[str, str] = field(default_factory=dict)
    """What mosaicml-streaming stores in place of an encoding that it lacks."""

    def samples(self, count):
        rng = np.random.default_rng(0)
        distinct = [self.make(rng) for _ in range(min(count, _DISTINCT_BYTES // self.sample_bytes))]
        return list(islice(cycle(distinct), count))


def _turns(rng):
    return [{"role": ("user", "assistant")[n % 2], "content": text(rng, 40)} for n in range(2 * rng.integers(1, 5))]


WORKLOADS = {
    "JSON lists": Workload(
        {"data1": "json", "data2": "json", "label": "int64"},
        lambda rng: {"data1": words(rng, 4), "data2": rng.random(4).round(4).tolist(), "label": int(rng.integers(9))},
        80,
    ),
    "str-list": Workload(
        {"words": "str-list"}, lambda rng: {"words": words(rng, rng.integers(4, 28))}, 150, True, {"words": "json"}
    ),
    "2 KB text": Workload({"text": "str"}, lambda rng: {"text": text(rng, 370)}, 2048),
    "chat turns": Workload({"messages": "json"}, lambda rng: {"messages": _turns(rng)}, 1300, True),
    "8 KB tokens": Workload({"tokens": "ndarray:int32:2048"}, lambda rng: {"tokens": tokens(rng, 2048)}, 8192),
    "ragged tokens": Workload(
        {"tokens": "ndarray:int32"}, lambda rng: {"tokens": tokens(rng, rng.integers(100, 2000))}, 4200, True
    ),
    "16 scalars": Workload(
        {f"c{i:02}": "int64" if i % 2 else "float64" for i in range(16)},
        lambda rng: {f"c{i:02}": int(rng.integers(999)) if i % 2 else rng.random() for i in range(16)},
        128,
    ),
    "preferences": Workload(
        {"prompt": "str", "chosen": "str", "rejected": "str", "margin": "float32"},
        lambda rng: (
            {name: text(rng, rng.integers(10, 200)) + " é" for name in ("prompt", "chosen", "rejected")}
            | {"margin": rng.random()}
        ),
        1800,
    ),
    "embeddings": Workload(
        {"id": "int", "url": "str", "vector": "ndarray:float16:384"},
        lambda rng: {
            "id": int(rng.integers(1 << 40)),
            "url": "/".join(words(rng, 6)),
            "vector": rng.random(384).astype(np.float16),
        },
        820,
    ),
    "speech codes": Workload(
        {"codes": "ndarray", "meta": "json", "speaker": "int32"},
        lambda rng: {
            "codes": rng.integers(1024, size=(4, rng.integers(50, 400)), dtype=np.int16),
            "meta": {"language": words(rng, 1)[0], "seconds": rng.random()},
            "speaker": int(rng.integers(900)),
        },
        1900,
        True,
    ),
    # Nothing was tuned on these three.
    "documents": Workload(
        {"body": "str", "path": "str", "stars": "int32", "quality": "float64", "licences": "json"},
        lambda rng: {
            "body": "\n".join(text(rng, 9) for _ in range(rng.integers(5, 120))),
            "path": "/".join(words(rng, 4)),
            "stars": int(rng.integers(5000)),
            "quality": rng.random(),
            "licences": words(rng, rng.integers(3)),
        },
        3300,
        True,
    ),
    "masked tokens": Workload(
        {"input_ids": "ndarray:uint16:1024", "mask": "ndarray:uint8:1024", "source": "str"},
        lambda rng: {
            "input_ids": tokens(rng, 1024).astype(np.uint16),
            "mask": (np.arange(1024) > rng.integers(1024)).astype(np.uint8),
            "source": words(rng, 1)[0],
        },
        3090,
    ),
    "trajectories": Workload(
        {"states": "ndarray:float32", "actions": "ndarray:int64", "reward": "float32", "digest": "bytes"},
        lambda rng: {
            "states": rng.random((steps := rng.integers(4, 40), 17), np.float32),
            "actions": rng.integers(6, size=steps),
            "reward": rng.random(),
            "digest": rng.bytes(20),
        },
        1700,
        True,
    ),
    "128 KB blobs": Workload({"blob": "bytes"}, lambda rng: {"blob": rng.bytes(1 << 17)}, 1 << 17),
    "JPEG": Workload({"image": "jpeg", "label": "int64"}, lambda rng: {"image": jpeg(rng), "label": 1}, 22_000, True),
}
