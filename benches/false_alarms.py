"""How often the correlation tests of `fr.validate` fail a right model, and how often they catch a wrong one."""

import argparse

import numpy as np
from scipy.signal import lfilter

import freerun as fr

from .timing import print_table

TRUE = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0, "u[k-2]^2": 0.1})
LINEAR = fr.NARX(terms={"y[k-1]": 0.5, "u[k-1]": 1.0})
INPUTS = {
    "uniform": lambda random, n: random.uniform(-1, 1, n),
    "Gaussian": lambda random, n: random.normal(0, 0.6, n),
    "low-pass": lambda random, n: lfilter([0.26], [1, -0.9], random.normal(size=n)),
    "steps": lambda random, n: np.repeat(random.uniform(-1, 1, n // 10), 10),
}
NOISES = {
    "on the output": lambda random, n: random.normal(size=n),
    "in the equation": lambda random, n: lfilter([1], [1, -0.5], random.normal(size=n)),
    "heavy-tailed": lambda random, n: random.standard_t(4, n) / 2**0.5,
    "coloured": lambda random, n: lfilter([0.3], [1, -0.95], random.normal(size=n)),
}


def failure_rate(model, signal, noise, samples, repeats):
    random, failures = np.random.default_rng(0), 0
    for _ in range(repeats):
        u = INPUTS[signal](random, samples)
        y = TRUE.simulate(fr.Data(u)) + 0.05 * NOISES[noise](random, samples)
        failed = fr.validate(model, fr.Data(u, y), warmup=10).failed_tests
        # Coloured noise rightly fails the two tests of the residual against its own past.
        failures += any(noise != "coloured" or test.name.startswith("u") for test in failed)
    return failures / repeats


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=400)
    repeats = parser.parse_args().repeats
    cases = [*(("right", TRUE, noise) for noise in NOISES), ("linear", LINEAR, "on the output")]
    rows = (
        [title, noise, samples, *(100 * failure_rate(model, own, noise, samples, repeats) for own in INPUTS)]
        for title, model, noise in cases
        for samples in (200, 2000)
    )
    print_table(["Model", "Noise", "Samples", *(f"Fails with input {own}, %" for own in INPUTS)], rows)


if __name__ == "__main__":
    main()
