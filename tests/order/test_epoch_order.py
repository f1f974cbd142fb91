import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from mdsformat.order.arithmetic import distinct, mix, part_of, permute, scale
from mdsformat.order.epoch import EpochOrder, Population, Sampling, Shuffle
from mdsformat.order.mixing import interleave
from mdsformat.order.steps import REMAINDERS, Steps
from mdsformat.order.world import World

shard_lists = st.lists(st.integers(0, 20), min_size=1, max_size=5).filter(any)
shuffles = st.builds(Shuffle, st.integers(0, 99), st.integers(1, 5), st.integers(1, 50))


def population(streams, draws):
    owners = np.repeat(np.arange(len(streams)), [len(shards) for shards in streams])
    return Population(np.concatenate(streams), owners, np.array(draws))


@given(st.integers(1, 3000), st.integers(0, 2**64 - 1))
def test_permute_is_a_permutation(size, key):
    assert sorted(permute(np.arange(size), size, mix(key, 0))) == list(range(size))


@given(st.integers(1, 2**50).flatmap(lambda n: st.tuples(st.integers(0, n), st.integers(0, n), st.just(n))))
def test_scale_is_exact_past_64_bits(numbers):
    a, b, n = numbers
    assert scale(np.array([a]), np.array([b]), np.array([n])).tolist() == [a * b // n]


@given(st.lists(st.integers(0, 9), min_size=1, max_size=70).filter(any), st.sampled_from([5, 3000]))
def test_each_value_is_found_in_its_part_and_never_in_an_empty_one(sizes, count):
    owners = np.repeat(np.arange(len(sizes)), sizes)
    values = np.random.default_rng(0).integers(len(owners), size=count)
    assert part_of(np.cumsum(sizes) - sizes, values).tolist() == owners[values].tolist()


@given(st.lists(st.integers(0, 30), min_size=1, max_size=200))
def test_distinct_values_come_in_the_order_of_their_first_use(values):
    found, places = distinct(np.array(values), 31)
    assert found.tolist() == list(dict.fromkeys(values))
    assert found[places].tolist() == values


@given(st.lists(st.integers(0, 300), min_size=1, max_size=9).filter(any))
def test_every_prefix_holds_each_streams_share_in_order(counts):
    stream, number = interleave(np.arange(sum(counts)), np.array(counts), mix(1, 2))
    for own, count in enumerate(counts):
        assert number[stream == own].tolist() == list(range(count))
        assert np.abs(np.cumsum(stream == own) - np.arange(1, len(stream) + 1) * count / len(stream)).max() <= 4


@given(
    st.lists(st.tuples(shard_lists, st.integers(1, 150)), min_size=1, max_size=4),
    shuffles,
    st.booleans(),
    st.integers(1, 9),
)
def test_every_sample_comes_once_before_any_comes_twice(streams, shuffle, shuffled, granularity):
    shards, draws = zip(*streams)
    order = EpochOrder(population(shards, draws), Sampling(shuffled, granularity=granularity), shuffle, 3)
    found, first = order.samples(np.arange(sum(draws))), 0
    assert order.samples(np.arange(sum(draws))[::-3]).tolist() == found[::-3].tolist()
    for size, count in zip(map(sum, shards), draws):
        own = found[(found >= first) & (found < first + size)].tolist()
        assert len(own) == count
        assert all(len(set(own[at : at + size])) == len(own[at : at + size]) for at in range(0, count, size))
        first += size


def test_the_order_is_pinned():
    one = EpochOrder(population([[5, 4, 3]], [12]), Sampling(True), Shuffle(9176, 2, 4), 0)
    two = EpochOrder(population([[5, 4], [3]], [5, 7]), Sampling(True), Shuffle(1, 1, 100), 7)
    assert [order.samples(np.arange(12)).tolist() for order in (one, two)] == [
        [2, 11, 1, 5, 0, 10, 3, 6, 4, 7, 9, 8],
        [8, 11, 9, 2, 10, 7, 10, 6, 11, 3, 9, 11],
    ]


def test_a_node_reads_only_its_own_lanes_shards():
    order = EpochOrder(population([[100] * 40] * 2, [4000] * 2), Sampling(True), Shuffle(0, 4, 300), 0)
    for node in range(4):
        slots = [World(rank, 8, 4).slot for rank in (2 * node, 2 * node + 1)]
        assert len(np.unique(order.samples(np.concatenate([np.arange(s, 8000, 8) for s in slots])) // 100)) == 20


@given(
    st.integers(1, 80),
    st.integers(1, 5),
    st.integers(1, 5),
    st.integers(1, 3),
    st.sampled_from(REMAINDERS),
    st.booleans(),
)
def test_remainders(total, batch, ranks, workers, remainder, can_shorten):
    plans = [Steps(3, 3, 3 + total, batch, ranks, slot, remainder, can_shorten) for slot in range(ranks)]
    seen = [p for plan in plans for w in range(workers) for piece in plan.positions(w, workers) for p in piece.tolist()]
    assert len(seen) == sum(plan.size(step) for plan in plans for step in range(plan.num_steps))
    assert remainder == "uneven" or len({plan.num_steps for plan in plans}) == 1
    assert len(set(seen)) == (total - total % (batch * ranks) if remainder == "drop" else total)
    if remainder in ("pad", "drop"):
        assert all(plan.size(step) == batch for plan in plans for step in range(plan.num_steps))
    elif remainder == "uneven" or (can_shorten and batch > 1 and total >= ranks):
        assert len(seen) == total
    else:
        assert len(seen) - total < ranks
