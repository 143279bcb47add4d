"""Random equations, through tracing, integrators and derivatives: every back end gives the same run and errors."""

import os
from random import Random
from typing import Any
from unittest.mock import patch

import numpy as np

import freerun as fr

_UNARY = [np.negative, np.abs, np.sign, np.floor, np.sqrt, np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tanh]
_BINARY = [np.add, np.subtract, np.multiply] * 4 + [np.divide, np.power, np.minimum, np.maximum, np.arctan2]
_BINARY += [np.less, np.equal, np.logical_and, np.logical_xor]
_NUMBERS = [0.0, -0.0, 1.0, -1.0, 2.0, 0.5, -1.5, np.e, 1 / np.e, 1e-300, 1e300]
_INTEGRATORS = [None, None, "euler", "heun", "rk4", "rk5", "rosenbrock"]


def random_model(random: Random) -> Any:
    names = ["a", "b", "c"][: random.randint(1, 3)]

    def equations(x: Any, u: Any, p: Any) -> list[Any]:
        pool = [*x, u.u, p.k, p.fixed]
        for _ in range(random.randint(1, 12)):
            one, other = random.choice(pool), random.choice(pool if random.random() < 0.7 else _NUMBERS)
            if (draw := random.random()) < 0.35:
                pool.append(random.choice(_UNARY)(one))
            elif draw < 0.9:
                pool.append(random.choice(_BINARY)(*random.sample([one, other], 2)))
            else:
                pool.append(np.where(one > random.choice(pool), other, random.choice(pool)))
        return [p.k * random.choice(pool[-4:]) - 0.5 * own for own in x]

    values = dict.fromkeys(names, 0.5), {"k": (0.1, 1), "fixed": random.choice(_NUMBERS)}, ["u"]
    limits = {"a": (0, 1)} if random.random() < 0.2 else None
    if random.random() < 0.3:
        return fr.Discrete(equations, *values, limits=limits)
    return fr.ODE(equations, *values, limits=limits, integrator=random.choice(_INTEGRATORS), substeps=2)


def outcome_of(seed: int) -> str:
    model, answers = random_model(Random(seed)), set[str]()
    u, *y = np.random.default_rng(seed).uniform(-1, 1, (1 + len(model.outputs), 10))
    data = fr.Data(u, np.transpose(y), dt=0.1, hold="zoh")
    for backend in fr.backends():
        with patch.dict(os.environ, FREERUN_BACKEND=backend):
            fixed = model.with_params(k=0.7)
            answer = [fixed.simulate(data).tolist(), model.cost(data, [[0.2], [0.9]], threads=1).tolist()]
            try:
                answer += [fixed.predict(data).tolist()]
                fitted = model.fit(data, seed=0, method=fr.optimizers.DE(population=6, generations=1), threads=1)
                answer += [fitted.params, fitted.stderr]
            except fr.FreerunError as error:
                answer += [str(error)]
        answers.add(str(answer))
    assert len(answers) == 1, "the back ends differ"
    return "refused" if isinstance(answer[-1], str) else "fitted"


if __name__ == "__main__":
    from .driver import main

    main(outcome_of, lambda: outcome_of(0))
