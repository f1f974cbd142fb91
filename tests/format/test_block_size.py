import numpy as np
import pytest

from mdsformat import RandomAccessDataset
from mdsformat.encodings.registry import get_encoding
from mdsformat.format.block_size import block_size, count_containers
from tests.support import write


@pytest.mark.parametrize(
    ("names", "sample_bytes", "samples"),
    [
        (["str", "int", "ndarray"], 100, 1024),
        (["str-list", "optional[str-list]"], 100, 950),
        (["json", "json"], 100, 256),
        (["bytes"], 1 << 17, 16),
        (["bytes"], 1 << 30, 4),
        (["int"], 1 << 30, 1024),
        (["jpeg"], 5000, 32),
    ],
)
def test_a_block_is_bounded_by_its_bytes_its_containers_and_what_images_grow_to(names, sample_bytes, samples):
    encodings = dict(enumerate(map(get_encoding, names)))
    assert block_size(encodings.values(), count_containers(encodings), sample_bytes) == samples


def test_blocks_follow_the_nesting_of_the_data(tmp_path):
    rows = [{"x": [1]}] * 30_000 + [{"x": [{"a": []}] * 9}] * 70_000
    reader = RandomAccessDataset(write(tmp_path, {"x": "json"}, rows))._reader
    sizes = [len(reader.rows(block)) for block in reader.locate([np.arange(len(rows))])]
    assert (sizes[0], sizes[1], sizes[-2]) == (271, 950, 256) and sum(sizes) == len(rows)


def test_counting_ends_on_a_value_that_contains_itself():
    value = []
    value += [value, value]
    assert 7 < count_containers({"x": get_encoding("pkl")}, {"x": [value]}) < 20
