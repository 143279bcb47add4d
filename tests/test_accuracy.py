"""The black and grey boxes' errors on public benchmarks, each with about a tenth to spare."""

import pytest

import freerun as fr


@pytest.fixture(scope="module")
def benchmarks(data_folder):
    """The Silverbox's training record is cut short, to keep the fits quick."""
    tanks, silverbox = fr.datasets.cascaded_tanks(), fr.datasets.silverbox()
    return {"tanks": tanks, "silverbox": (silverbox.train[:12_000], silverbox.test.multisine)}


@pytest.mark.parametrize(
    ("name", "model", "most_volts"),
    [
        ("tanks", fr.NARX(), 0.40),
        ("tanks", fr.GPNARX(), 0.45),
        ("tanks", fr.GreyBox(fr.catalog.tanks_model_2()), 0.225),
        ("silverbox", fr.NARX(10, 10, 3), 0.00025),
        ("silverbox", fr.GPNARX(), 0.00025),
    ],
    ids=lambda value: type(value).__name__ if isinstance(value, fr.Model) else None,
)
def test_a_default_fit_keeps_its_test_error(benchmarks, name, model, most_volts):
    train, test = benchmarks[name]
    assert model.fit(train, seed=0).score(test, warmup=50).rmse < most_volts
