"""`freerun export`."""

from argparse import Namespace

from .._models.registry import load
from ..export import to_c, to_latex
from .output import check_targets, deliver


def run(options: Namespace) -> int:
    check_targets([options.out], [options.model])
    model = load(options.model)
    deliver(to_c(model, name=options.name, dt=options.dt) if options.to == "c" else to_latex(model) + "\n", options.out)
    return 0
