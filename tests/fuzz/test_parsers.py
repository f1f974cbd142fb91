import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.fuzz.targets import TARGETS, survives


@pytest.mark.parametrize("target", TARGETS)
@given(st.data())
def test_a_changed_input_gives_a_value_or_one_of_our_errors(target, data):
    seed = data.draw(st.sampled_from(TARGETS[target][1]))
    at = data.draw(st.integers(0, len(seed)))
    assert survives(target, seed)
    survives(target, seed[:at] + data.draw(st.binary(max_size=4)) + seed[at + data.draw(st.integers(0, 4)) :])
