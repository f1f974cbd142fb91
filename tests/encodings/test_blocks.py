import ctypes
import mmap

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mdsformat.encodings.block import Block, address_of
from mdsformat.encodings.containers import StrList, _string_lists

PAGE = mmap.PAGESIZE


@pytest.fixture(scope="module")
def pages():
    """Two pages, around one that crashes whoever reads it."""
    memory = memoryview(mmap.mmap(-1, 3 * PAGE))
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address_of(memory) + PAGE), ctypes.c_size_t(PAGE), 0) == 0
    return memory[:PAGE], memory[2 * PAGE :]


def scattered(pages, values, picks):
    """Put the values right before and after the gap, and return a block of those that are picked."""
    ends = np.cumsum([0, *map(len, values)])
    pages[0][PAGE - ends[-1] :] = pages[1][: ends[-1]] = b"".join(values)
    which, number = np.array(picks).T
    first = np.where(which, 0, PAGE - ends[-1])
    buffers = [(page, address_of(page)) for page in pages]
    return Block.across(buffers, which).narrowed(first + ends[number], first + ends[number + 1])


@pytest.mark.parametrize("count", [5, 200])
@given(texts=st.lists(st.text(max_size=40), min_size=8, max_size=8), seed=st.integers(0, 99))
def test_entries_in_any_order_are_read_without_touching_what_lies_between(pages, count, texts, seed):
    picks = np.random.default_rng(seed).integers([2, 8], size=(count, 2))
    block = scattered(pages, [text.encode() for text in texts], picks)
    assert block.strings() == [texts[number] for _, number in picks]
    assert block.cut() == [texts[number].encode() for _, number in picks]


@given(
    lists=st.lists(st.lists(st.text(max_size=9), max_size=6), min_size=8, max_size=8),
    seed=st.integers(0, 99),
    count=st.sampled_from([1, 20, 200]),
)
def test_lists_of_strings_are_too(pages, lists, seed, count):
    picks = np.random.default_rng(seed).integers([2, 8], size=(count, 2))
    block = scattered(pages, list(map(StrList().encode, lists)), picks)
    assert _string_lists(block) == [lists[number] for _, number in picks]


@pytest.mark.parametrize("count", [5, 200])
@pytest.mark.parametrize("bad", [b"\xff", b"\xc3", b"\xed\xa0\x80"])
def test_what_is_not_utf8_is_refused(pages, count, bad):
    with pytest.raises(UnicodeDecodeError):
        scattered(pages, [b"a", bad], [(n % 2, n == 3) for n in range(count)]).strings()


def test_an_entry_that_ends_before_it_starts_is_refused():
    offsets = np.arange(200)
    offsets[100] = 5
    with pytest.raises(ValueError, match="shorter"):
        Block.within(bytes(200), offsets).cut()
