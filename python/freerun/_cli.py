"""The `freerun` command."""

import argparse
import sys
from collections.abc import Sequence

from ._core import __version__
from ._demo import run_demo
from ._errors import FreerunError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="freerun", description="Nonlinear system identification.")
    parser.add_argument("--version", action="version", version=f"freerun {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    demo = commands.add_parser("demo", help="fit a simulated hysteretic oscillator, and compare with the truth")
    demo.add_argument("--seed", type=int, default=0, help="for the signals, the noise and the search (default: 0)")
    options = parser.parse_args(arguments)
    try:
        run_demo(options.seed)
    except FreerunError as error:
        print(f"freerun: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
