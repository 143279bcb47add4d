"""The `freerun` command. Each subcommand is a module with a `run`, imported only when it is asked for."""

import importlib
import os
import sys
import warnings
from collections.abc import Sequence

from .._base.errors import FreerunError, FreerunWarning, Interrupted
from .arguments import parser
from .output import in_options, say

_MISTAKE, _INTERRUPTED, _PIPE_CLOSED = 1, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    options = parser().parse_args(arguments)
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
