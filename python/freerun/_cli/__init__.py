"""The `freerun` command and what it accepts. Each subcommand is a module with a `run`, imported only when asked for."""

import importlib
import os
import sys
import warnings
from argparse import ArgumentParser
from collections.abc import Sequence

from .._base.errors import FreerunError, FreerunWarning, Interrupted
from .._core import __version__
from .._io.reading import FORMAT_OPTIONS
from .output import in_options, say

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141
_EXIT_CODES = "Exit codes: 0 done, 1 bad input, 2 bad usage, 3 a run diverged or missed --max-nmse, 130 interrupted."


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    with warnings.catch_warnings(action="default", category=FreerunWarning):
        warnings.showwarning = lambda message, *_: say(f"warning: {in_options(message)}")
        try:
            return importlib.import_module(f".{options.command}", __name__).run(options)
        except FreerunError as error:
            say(in_options(error))
            return _MISTAKE
        except KeyboardInterrupt as stop:
            if isinstance(stop, Interrupted) and stop.best is not None:
                say(f"Interrupted. The best so far:\n{stop.best}")
            return _INTERRUPTED
        except BrokenPipeError:
            # Python would fail again when it flushes at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return _PIPE_CLOSED


def _parser() -> ArgumentParser:
    main = ArgumentParser(prog="freerun", description="Nonlinear system identification.", epilog=_EXIT_CODES)
    main.add_argument("--version", action="version", version=f"freerun {__version__}")
    commands = main.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> ArgumentParser:
        sentence = f"{summary[0].upper()}{summary[1:]}."
        return commands.add_parser(name, help=summary, description=sentence, epilog=_EXIT_CODES)

    demo = command("demo", "fit a simulated hysteretic oscillator, and compare with the truth")
    demo.add_argument("--seed", type=int, default=0, help="for the signals, the noise and the search (default: 0)")

    fit = command("fit", "find a model for some records, and check it")
    add = fit.add_argument
    add("files", nargs="+", metavar="FILE", help="one record each: delimited text, Excel, MATLAB, NumPy or Parquet")
    _add_columns(fit, is_known=False)
    add("--model", help="a Python file, a catalogue or family name, or a saved model (default: try every black box)")
    held_out = fit.add_mutually_exclusive_group()
    held_out.add_argument("--test", nargs="+", metavar="FILE", help="records to score on, which inform no choice")
    split = "fit to this share of each record, such as 0.7, and test on the rest"
    held_out.add_argument("--split", type=float, metavar="SHARE", help=split)
    add("--out", metavar="FILE", help="for the model; with neither this nor --report, both go to new files here")
    add("--report", metavar="FILE", help="for the HTML report")
    add("--max-nmse", type=float, metavar="PERCENT", help="exit with 3 if the held-out error is above this")
    add("--effort", type=float, default=1.0, help="the budget of work for black boxes (default: 1, about a minute)")
    losses = "squares keeps outliers; huber is for heavy tails (default: squares, without outliers)"
    add("--loss", choices=["squares", "huber"], help=losses)
    add("--seed", type=int, default=0, help="(default: 0)")
    add("--threads", type=int, help="(default: every core)")
    add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as JSON")

    simulate = command("simulate", "run a saved model on a file's inputs")
    add = simulate.add_argument
    add("model", metavar="MODEL")
    add("file", metavar="FILE")
    _add_columns(simulate, is_known=True)
    add("--warmup", type=int, metavar="N", help="how many measured outputs may set the initial state")
    add("--out", metavar="FILE", help="for the CSV (default: standard output)")
    add("--json", action="store_true", help="print the score as JSON, with the run unless it goes to --out")

    export = command("export", "write a saved model as code or equations")
    export.add_argument("model", metavar="MODEL")
    export.add_argument("--to", choices=["c", "latex"], type=str.lower, default="c", help="(default: c)")
    export.add_argument("--name", default="model", help="the prefix of the C functions (default: model)")
    export.add_argument("--dt", type=float, help="the sample time, for a differential equation")
    export.add_argument("--out", metavar="FILE", help="(default: standard output)")
    return main


def _add_columns(command: ArgumentParser, is_known: bool) -> None:
    default = " Left out, they are as in the fit." if is_known else ""
    columns = command.add_argument_group("columns", f"By name or by position from 0.{default}")
    columns.add_argument("--inputs", nargs="+", action="extend", metavar="COLUMN")
    columns.add_argument("--outputs", nargs="+", action="extend", metavar="COLUMN", required=not is_known)
    timing = columns.add_mutually_exclusive_group()
    timing.add_argument("--time", metavar="COLUMN", help="of numbers or dates; or DATE,CLOCK for two columns")
    timing.add_argument("--dt", type=float, help="the time between samples")
    columns.add_argument("--hold", choices=["zoh", "linear", "smooth"], help="what the inputs do between samples")
    columns.add_argument("--fill", choices=["zoh", "linear"], help="how to fill an input's missing cells")
    columns.add_argument("--periodic", action="store_true", help="each record is whole periods in steady state")
    at_rest = "the system was at rest under these inputs until the first row: one value, or one each"
    columns.add_argument("--before", nargs="+", type=float, metavar="VALUE", help=at_rest)
    formats = command.add_argument_group("format", "Needed only where a file is ambiguous.")
    for name, summary in FORMAT_OPTIONS.items():
        formats.add_argument(f"--{name.replace('_', '-')}", help=summary.replace("%", "%%"))
