import pytest

from mdsformat.encodings.registry import get_encoding
from mdsformat.format.block_size import block_size


@pytest.mark.parametrize(
    ("names", "sample_bytes", "samples"),
    [
        (["str", "int", "ndarray"], 100, 1024),
        (["str-list", "optional[str-list]"], 100, 633),
        (["json", "json"], 100, 256),
        (["bytes"], 1 << 17, 16),
        (["bytes"], 1 << 30, 4),
        (["int"], 1 << 30, 1024),
        (["jpeg"], 5000, 32),
    ],
)
def test_a_block_is_bounded_by_its_bytes_its_containers_and_what_images_grow_to(names, sample_bytes, samples):
    assert block_size(list(map(get_encoding, names)), sample_bytes) == samples
