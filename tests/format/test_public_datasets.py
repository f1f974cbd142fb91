import hashlib
import shutil

import pytest

from mdsformat import RandomAccessDataset, StreamingDataset, verify
from mdsformat.format.encoder import SampleEncoder
from tests.support import ROOT, same

PUBLIC = ROOT.parent / "shared" / "datasets"
DIGESTS = {
    "text-raw-and-zstd": (9999, "b10fcadfa33db1f3"),
    "merged-with-empty-part": (5, "8c4776237806ba5b"),
    "ids-and-arrays": (100, "b101d3fcc470475b"),
    "fixed-shape-series": (20, "06f6fd8effaaece3"),
    "untyped-arrays": (4, "ba92ab17e31d94f2"),
}
pytestmark = pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public datasets are not beside this checkout")


def digest(dataset):
    encoder = SampleEncoder(dataset.column_encodings)
    return len(dataset), hashlib.sha256(b"".join(encoder.encode(sample, 0) for sample in dataset)).hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS)
def test_decoding_and_encoding_again_gives_the_recorded_bytes(name):
    dataset = StreamingDataset(local=PUBLIC / name)
    assert digest(dataset) == DIGESTS[name]
    assert same(list(dataset), [dataset[i] for i in range(len(dataset))])
    assert verify(PUBLIC / name).samples == len(dataset)


def test_the_compressed_files_alone_give_the_same(tmp_path):
    for path in (PUBLIC / "text-raw-and-zstd").iterdir():
        if path.suffix != ".mds":
            shutil.copy(path, tmp_path)
    assert digest(RandomAccessDataset(tmp_path)) == DIGESTS["text-raw-and-zstd"]
