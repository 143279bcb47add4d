"""Problems written after the default search was tuned. Do not tune on them: add new ones instead."""

import numpy as np

import freerun as fr

from .making import Maker, Problem, levels, simulated, tones


def drive_with_backlash() -> Problem:
    def equations(x, u, p):
        torque = p.k * (x.twist - np.clip(x.twist, -p.gap, p.gap)) + p.d * (x.motor - x.load)
        return {
            "twist": x.motor - x.load,
            "motor": (u.torque - torque - p.bm * x.motor) / p.Jm,
            "load": (torque - p.bl * x.load) / p.Jl,
        }

    params = (
        dict.fromkeys(["Jm", "Jl"], (1e-3, 1))
        | dict.fromkeys(["bm", "bl", "d"], (1e-3, 1))
        | {"k": (1, 1e3), "gap": (0, 0.2)}
    )
    truth = {"Jm": 0.01, "Jl": 0.04, "bm": 0.02, "bl": 0.06, "d": 0.08, "k": 30.0, "gap": 0.02}
    model = fr.ODE(equations, dict.fromkeys(["twist", "motor", "load"], 0.0), params, ["torque"], ["motor"])
    return simulated(model, truth, levels(3000, 30, -2, 2, seed=4), 0.004, 0.02, colour=0.6)


def nerve_membrane() -> Problem:
    """FitzHugh and Nagumo's spiking equations, whose cost is known for its many minima."""
    model = fr.ODE(
        lambda x, u, p: {"v": p.c * (x.v - x.v**3 / 3 + x.r), "r": -(x.v - p.a + p.b * x.r) / p.c},
        states={"v": (-3, 3), "r": (-3, 3)},
        params={"a": (-1, 1), "b": (-1, 1), "c": (0.3, 12)},
        outputs=["v"],
    )
    return simulated(model, {"a": 0.2, "b": 0.2, "c": 3.0, "v": -1.0, "r": 1.0}, 800, 0.1, 0.2)


def swinging_pendulum() -> Problem:
    def equations(x, u, p):
        friction = p.viscous * x.speed + p.dry * np.tanh(20 * x.speed)
        return {"angle": x.speed, "speed": p.gain * u.voltage - p.gravity * np.sin(x.angle) - friction}

    params = {"gravity": (1, 500), "gain": (0.1, 100), "viscous": (0.01, 10), "dry": (0, 5), "offset": (-0.5, 0.5)}
    model = fr.ODE(
        equations, {"angle": (-3, 3), "speed": (-5, 5)}, params, ["voltage"], lambda x, u, p: {"y": x.angle + p.offset}
    )
    truth = {"gravity": 35.0, "gain": 5.0, "viscous": 0.7, "dry": 0.5, "offset": 0.07, "angle": 2.2, "speed": 0.5}
    return simulated(model, truth, tones(4000, 0.001, 0.03, seed=2), 0.01, 0.03, "smooth", colour=0.8)


def fermenter() -> Problem:
    """Growth that too much substrate inhibits."""

    def equations(x, u, p):
        growth = p.fastest * x.food / (p.half + x.food + x.food**2 / p.inhibition)
        return {
            "cells": (growth - u.dilution - p.decay) * x.cells,
            "food": u.dilution * (20 - x.food) - growth * x.cells / p.conversion,
        }

    params = {
        "fastest": (0.05, 5),
        "half": (0.05, 50),
        "inhibition": (1, 1e3),
        "conversion": (0.02, 2),
        "decay": (0, 0.2),
    }
    states = {"cells": (0.01, 10), "food": (0, 30)}
    truth = {
        "fastest": 0.6,
        "half": 2.0,
        "inhibition": 25.0,
        "conversion": 0.45,
        "decay": 0.02,
        "cells": 0.3,
        "food": 15.0,
    }
    model = fr.ODE(equations, states, params, ["dilution"], limits=dict.fromkeys(states, (0, None)))
    return simulated(model, truth, levels(500, 40, 0.05, 0.38, seed=6), 0.4, 0.05)


def two_storey_frame() -> Problem:
    """Two lightly damped modes, with a hardening ground floor and only the roof's acceleration measured."""

    def upper_force(x, p):
        return p.k2 * (x.y2 - x.y1) + p.c2 * (x.v2 - x.v1)

    def equations(x, u, p):
        lower_force = p.k1 * x.y1 + p.c1 * x.v1 + p.k3 * x.y1**3
        return {
            "y1": x.v1,
            "v1": (u.f + upper_force(x, p) - lower_force) / p.m1,
            "y2": x.v2,
            "v2": -upper_force(x, p) / 3.0,
        }

    params = {"m1": (0.5, 50), "k1": (1e2, 1e5), "k2": (1e2, 1e5), "c1": (0.1, 100), "c2": (0.1, 100), "k3": (1e3, 1e9)}
    states = dict.fromkeys(["y1", "v1", "y2", "v2"], 0.0)
    model = fr.ODE(equations, states, params, ["f"], lambda x, u, p: {"roof": -upper_force(x, p) / 3.0})
    truth = {"m1": 5.0, "k1": 9e3, "k2": 5e3, "c1": 8.0, "c2": 4.0, "k3": 2e7}
    return simulated(model, truth, 12 * tones(5000, 0.005, 0.08, seed=7), 0.005, 0.05, "smooth")


PROBLEMS: list[Maker] = [drive_with_backlash, nerve_membrane, swinging_pendulum, fermenter, two_storey_frame]
