"""The problems that the default search was tuned on."""

import numpy as np

import freerun as fr
from freerun.catalog import tanks

from .. import systems
from .making import Maker, Problem, levels, simulated, tones


def bouc_wen() -> Problem:
    return Problem(systems.bouc_wen(), systems.chirp_record(), systems.BOUC_WEN_TRUTH, "smooth")


def duffing() -> Problem:
    model = fr.ODE(
        lambda x, u, p: {"y": x.v, "v": (u.f - p.c * x.v - p.k * x.y - p.k2 * x.y**2 - p.k3 * x.y**3) / p.m},
        states={"y": 0.0, "v": 0.0},
        params={"m": (0.01, 100), "c": (0.01, 100), "k": (10, 1e6), "k2": (-1e6, 1e6), "k3": (1e4, 1e11)},
        inputs=["f"],
        outputs=["y"],
    )
    truth = {"m": 1.3, "c": 6.0, "k": 1e4, "k2": 1e5, "k3": 5e8}
    return simulated(model, truth, 12 * tones(6000, 0.004, 0.08), 2e-3, 0.03, "smooth")


def ring_down() -> Problem:
    """Fifty lightly damped cycles, so the cost has a minimum at every wrong count of them."""
    model = fr.ODE(
        lambda x, u, p: {"y": x.v, "v": -p.k * x.y - p.c * x.v - p.drag * x.v * abs(x.v)},
        states={"y": (-2, 2), "v": (-50, 50)},
        params={"k": (1, 1e4), "c": (1e-3, 10), "drag": (1e-4, 1)},
        outputs=["y"],
    )
    return simulated(model, {"k": 900.0, "c": 0.08, "drag": 0.01, "y": 0.8, "v": 12.0}, 1000, 0.01, 0.05, colour=0.7)


def stribeck_friction() -> Problem:
    def equations(x, u, p):
        friction = (p.sliding + p.extra * np.exp(-((x.v / p.speed) ** 2))) * np.tanh(x.v / 0.02) + p.c * x.v
        return {"y": x.v, "v": (u.f - p.k * x.y - friction) / p.m}

    params = {"m": (0.1, 10), "k": (1, 1e3), "c": (0.01, 10), "sliding": (0, 5), "extra": (0, 5), "speed": (0.01, 1)}
    truth = {"m": 2.0, "k": 60.0, "c": 0.8, "sliding": 1.0, "extra": 0.7, "speed": 0.12}
    model = fr.ODE(equations, {"y": 0.0, "v": 0.0}, params, ["f"], ["y"])
    return simulated(model, truth, 3 * tones(3000, 0.001, 0.02), 0.01, 0.02, "linear")


def dahl_friction() -> Problem:
    def equations(x, u, p):
        return {"y": x.v, "v": (u.f - p.k * x.y - x.z) / p.m, "z": p.sigma * x.v * (1 - np.sign(x.v) * x.z / p.limit)}

    params = {"m": (0.1, 10), "k": (1, 1e3), "sigma": (1, 1e4), "limit": (0.1, 30)}
    model = fr.ODE(equations, dict.fromkeys("yvz", 0.0), params, ["f"], ["y"])
    truth = {"m": 1.0, "k": 40.0, "sigma": 300.0, "limit": 1.5}
    return simulated(model, truth, levels(2000, 40, -5, 5), 0.01, 0.05, colour=0.9)


def tanks_model_1() -> Problem:
    return Problem(tanks.tanks_model_1(), fr.datasets.cascaded_tanks().train)


def tanks_model_2() -> Problem:
    return Problem(tanks.tanks_model_2(), fr.datasets.cascaded_tanks().train, tolerance=0.05)


def predator_prey() -> Problem:
    model = fr.ODE(
        lambda x, u, p: {
            "prey": x.prey * (p.birth - p.loss * x.hunters),
            "hunters": x.hunters * (p.gain * x.prey - p.death),
        },
        states={"prey": (1, 100), "hunters": (1, 100)},
        params={"birth": (0.05, 5), "loss": (1e-3, 1), "gain": (1e-3, 1), "death": (0.05, 5)},
    )
    truth = {"birth": 0.55, "loss": 0.028, "gain": 0.024, "death": 0.8, "prey": 33.0, "hunters": 6.0}
    return simulated(model, truth, 400, 0.25, 0.15, colour=0.5)


def stirred_reactor() -> Problem:
    """An exothermic reaction, with only the temperature measured."""

    def equations(x, u, p):
        rate = p.rate * np.exp(p.activation * (1 / 350 - 1 / x.T)) * x.C
        return {
            "C": p.flow * (1 - x.C) - rate,
            "T": p.flow * (350 - x.T) + p.heat * rate + p.cooling * (u.jacket - x.T),
        }

    params = {"rate": (0.01, 100), "activation": (2e3, 2e4), "heat": (10, 1e3), "cooling": (0.1, 20), "flow": (0.1, 10)}
    truth = {"rate": 1.0, "activation": 8750.0, "heat": 209.0, "cooling": 2.09, "flow": 1.0, "C": 0.88}
    model = fr.ODE(equations, {"C": (0, 1), "T": 324.0}, params, ["jacket"], ["T"])
    return simulated(model, truth, levels(1500, 50, 290, 302), 0.05, 0.03)


def rc_network() -> Problem:
    """A building as four thermal masses, two of them measured, with fifteen unknowns."""

    def equations(x, u, p):
        to_wall, to_attic = (x.room - x.wall) / p.Rw, (x.room - x.attic) / p.Ra
        to_room = (x.heater - x.room) / p.Rh
        return {
            "heater": (u.power - to_room) / p.Ch,
            "room": (to_room - to_wall - to_attic + (u.outside - x.room) / p.Rv + p.window * u.sun) / p.Cr,
            "wall": (to_wall + (u.outside - x.wall) / p.Ro + p.facade * u.sun) / p.Cw,
            "attic": (to_attic + (u.outside - x.attic) / p.Rr + p.roof * u.sun) / p.Ca,
        }

    truth = {
        "Rw": 1.0,
        "Ra": 4.0,
        "Rh": 1.5,
        "Rv": 12.0,
        "Ro": 5.0,
        "Rr": 3.0,
        "Ch": 0.6,
        "Cr": 2.0,
        "Cw": 20.0,
        "Ca": 3.0,
    }
    params = dict.fromkeys(truth, (0.2, 200)) | dict.fromkeys(["window", "facade", "roof"], (0, 20))
    model = fr.ODE(
        equations,
        {"heater": (0, 50), "room": 20.0, "wall": (0, 30), "attic": 12.0},
        params,
        ["power", "outside", "sun"],
        ["room", "attic"],
    )
    hours = 0.25 * np.arange(2000)
    sun = np.maximum(np.sin(2 * np.pi * hours / 24), 0) * levels(2000, 96, 0.1, 0.8, seed=3)
    u = np.c_[5 * (levels(2000, 16, 0, 1) > 0.5), 5 + 4 * tones(2000, 0.0005, 0.012), sun]
    truth |= {"window": 3.0, "facade": 2.0, "roof": 5.0, "heater": 25.0, "wall": 17.0}
    return simulated(model, truth, u, 0.25, 0.02, colour=0.8)


PROBLEMS: list[Maker] = [
    bouc_wen,
    duffing,
    ring_down,
    stribeck_friction,
    dahl_friction,
    tanks_model_1,
    tanks_model_2,
    predator_prey,
    stirred_reactor,
    rc_network,
]
