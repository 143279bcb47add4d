"""Records as people keep them, against the results that others got."""

import pytest

from benches import field


def test_the_heater_matches_its_known_result_by_the_same_method_and_betters_it(data_folder):
    errors = field.heater(data_folder / "field")
    assert errors["room at the first reading, backward Euler"] == pytest.approx(field.KNOWN["heater"], abs=0.05)
    assert errors["room estimated"] <= field.KNOWN["heater"] / 2


def test_the_building_fits_as_well_as_its_known_result(data_folder):
    errors = field.building(data_folder / "field")
    assert errors["train"] <= field.KNOWN["building, train"]
    assert errors["test, after the default warm-up"] <= field.KNOWN["building, test"]
