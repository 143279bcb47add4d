"""The catalogue's models of the cascaded tanks."""

import numpy as np
import pytest

import freerun as fr
from benches.papers.tanks_variants import CHOSEN, variant
from freerun.catalog import cascaded_tanks, tanks_model_1, tanks_model_2

RIG = {
    "pump_gain": 0.06,
    "pump_offset": 0.8,
    "upper_outlet": 0.045,
    "spill_share": 0.6,
    "transfer": 0.8,
    "lower_outlet": 0.04,
    "lower_drop": 1.5,
    "lower_brim": 9.5,
    "backlash": 0.1,
    "sensor_square": 0.07,
    "sensor_cube": -0.01,
    "upper": 5.0,
    "lower": 5.0,
    "slack": 0.0,
}
PLAIN_SENSOR = {"backlash": 0.0, "sensor_square": 0.0, "sensor_cube": 0.0}
# Enough to fill both tanks and to stall the pump.
PUMP = fr.Data(np.repeat([3, 2, 6, 3, 0.5, 3.2, 4.2, 2.5, 1.5, 5, 2, 3], 50), dt=4.0, hold="zoh")


def settled_level(pump, **values):
    return cascaded_tanks(**RIG | values).simulate(fr.Data(np.full(2000, pump), dt=4.0))[-1]


@pytest.mark.parametrize("make", [tanks_model_1, tanks_model_2, cascaded_tanks])
def test_keywords_replace_the_default_ranges(make):
    model = make(upper=4.0, lower=(1.0, 2.0))
    assert model.initial == [{"upper": 4.0}]
    assert set(make().free) - set(model.free) == {"upper"}
    with pytest.raises(fr.FreerunError, match="uper"):
        make(uper=4.0)


def test_model_2_without_losses_is_model_1():
    values = {"k1": 0.04, "k3": 0.05, "k4": 0.04, "spill": 0.01, "gain": 1.1, "upper": 5.0, "lower": 5.0}
    values |= {"integrator": "heun", "substeps": 1}
    np.testing.assert_allclose(
        tanks_model_2(k5=0, k6=0, **values).simulate(PUMP), tanks_model_1(**values).simulate(PUMP)
    )


@pytest.mark.parametrize("pump", [2.5, 3.5])
def test_the_lower_tank_settles_where_its_drain_matches_what_it_catches(pump):
    inflow, most_outflow = 0.06 * (pump - 0.8), 0.045 * np.sqrt(10)
    caught = inflow - (1 - 0.6) * max(inflow - most_outflow, 0)
    assert settled_level(pump, **PLAIN_SENSOR) == pytest.approx((0.8 * caught / 0.04) ** 2 - 1.5, abs=1e-4)


def test_the_reading_stops_at_the_brim_or_at_full_scale():
    assert settled_level(8.0, **PLAIN_SENSOR) == pytest.approx(9.5)
    assert settled_level(8.0, **PLAIN_SENSOR, lower_brim=12.0) == 10


def test_a_rising_reading_trails_the_level_by_the_backlash():
    start = PLAIN_SENSOR | {"upper": 1.0, "lower": 1.0}
    assert settled_level(3.0, **start) - settled_level(3.0, **start | {"backlash": 0.2}) == pytest.approx(0.2, abs=1e-4)


def test_it_is_the_variant_that_cross_validation_chose():
    stepping = {"integrator": "rk4", "substeps": 1}
    ours, chosen = cascaded_tanks(**stepping), variant(CHOSEN, **stepping)
    assert set(ours.free) == set(chosen.free)
    np.testing.assert_allclose(*(model.with_params(**RIG).simulate(PUMP) for model in (ours, chosen)), atol=1e-9)


def test_it_beats_the_white_boxes_in_print_by_either_protocol(data_folder):
    train, test = fr.datasets.cascaded_tanks()
    fitted = cascaded_tanks().fit(train, seed=0)
    assert fitted.score(test, warmup=50).rmse <= 0.22
    assert fitted.score(test, warmup=0).rmse <= 0.22
