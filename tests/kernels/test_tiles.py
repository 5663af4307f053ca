import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prescient_fast.gpu import KNOWN, Gpu
from prescient_fast.kernels.layer import padded_width
from prescient_fast.kernels.tile_rule import choose_pass
from prescient_fast.kernels.tiles import HopperTile, PortableTile, RelayTile, SoloTile

H100 = KNOWN["H100"]
gpus = st.builds(
    Gpu, st.sampled_from([80, 86, 90, 100]), st.integers(1, 200), st.sampled_from([99 * 1024, 227 * 1024])
)


@settings(max_examples=300)
@given(
    st.integers(1, 5000),
    st.integers(1, 9000),
    st.integers(1, 2),
    st.sampled_from([2, 4]),
    st.booleans(),
    gpus,
)
def test_programs_that_wait_are_all_resident(batch, hidden, directions, itemsize, backward, gpu):
    tile, groups, *_ = choose_pass(batch, padded_width(hidden), directions, itemsize, backward, gpu)
    assert groups > 0 and tile.programs * tile.units == padded_width(hidden)
    if tile.waits:
        assert tile.programs * groups <= gpu.multiprocessors
    if isinstance(tile, PortableTile):
        assert tile.width % tile.depth == 0 and tile.width % (tile.units * tile.team) == 0


@pytest.mark.parametrize(
    ("batch", "width", "forward", "backward"),
    [
        (32, 64, SoloTile(64, 2), SoloTile(64, 2)),
        (32, 128, SoloTile(128, 2), SoloTile(128, 2)),
        (64, 256, RelayTile(256, 16, 8), RelayTile(256, 32, 4)),
        (1, 256, RelayTile(256, 16, 2), RelayTile(256, 32, 2)),
        (32, 512, HopperTile(512, (16,), 4), RelayTile(512, 32, 4)),
        (16, 768, HopperTile(768, (16,), 3), RelayTile(768, 32, 4)),
    ],
)
def test_each_pass_gets_the_tile_that_was_fastest_on_an_h200(batch, width, forward, backward):
    assert [choose_pass(batch, width, 1, 2, way, H100).tile for way in (False, True)] == [forward, backward]


def test_a_batch_of_many_waves_takes_solos_larger_tile():
    assert choose_pass(1024, 128, 1, 2, False, H100).tile == SoloTile(128, 8)


def test_the_posters_layer_is_one_hopper_launch_and_one_more_sequence_is_two():
    chosen = choose_pass(80, 1152, 1, 2, False, H100)
    assert chosen.tile == HopperTile(1152, (32, 32, 16), 3) and chosen.launches(80, 1) == 1
    assert choose_pass(81, 1152, 1, 2, False, H100).launches(81, 1) == 2


@pytest.mark.parametrize("plan", [(1152, (32,), 2), (512, (64,), 4), (512, (16,) * 5, 4), (1280, (16,), 2)])
def test_a_hopper_plan_that_would_skip_data_is_refused(plan):
    with pytest.raises(ValueError, match="cannot run"):
        HopperTile(*plan)
