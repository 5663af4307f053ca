import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prescient_fast.kernels.tiles import Gpu, HopperTile, plan_recurrence
from prescient_fast.ops.lstm_passes import padded_size

H100 = Gpu(90, 132, 227 * 1024)
gpus = st.builds(
    Gpu, st.sampled_from([80, 86, 90, 100]), st.integers(1, 200), st.sampled_from([99 * 1024, 227 * 1024])
)


@settings(max_examples=300)
@given(st.integers(1, 5000), st.integers(1, 9000), st.sampled_from([(2, False), (4, False), (4, True)]), gpus)
def test_programs_that_wait_are_all_resident(batch, hidden, precision, gpu):
    tile, sequences = plan_recurrence(batch, padded_size(hidden), *precision, gpu)
    assert sequences > 0 and sequences % tile.rows == 0
    if isinstance(tile, HopperTile) or tile.waits:
        assert tile.programs * sequences // tile.rows <= gpu.multiprocessors
    if not isinstance(tile, HopperTile):
        assert tile.hidden % tile.depth == 0 and tile.hidden % (tile.units * tile.team) == 0


def test_the_posters_layer_is_one_hopper_launch_and_one_more_sequence_is_two():
    assert plan_recurrence(80, 1152, 2, False, H100) == (HopperTile(1152, (32, 32, 16), 3), 80)
    assert plan_recurrence(81, 1152, 2, False, H100).sequences == 80


@pytest.mark.parametrize("plan", [(1152, (32,), 2), (512, (64,), 4), (512, (16,) * 5, 4), (1280, (16,), 2)])
def test_a_hopper_plan_that_would_skip_data_is_refused(plan):
    with pytest.raises(ValueError, match="cannot run"):
        HopperTile(*plan)
