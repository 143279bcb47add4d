"""Runs numbered cases in child processes, so that a crash, a hang or runaway memory is a finding like any other."""

import argparse
import faulthandler
import multiprocessing
import resource
import signal
import sys
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeAlias

Case: TypeAlias = Callable[[int], str]
"""From a seed to a word for how it went. It raises if it finds a fault."""

_MEMORY = 3 << 30
_PROCESSOR_SECONDS = 20


def _serve(case: Case, first: int, end: float, pipe: Connection) -> None:
    resource.setrlimit(resource.RLIMIT_AS, (_MEMORY, _MEMORY))
    faulthandler.register(signal.SIGPROF, chain=True)
    seed = first
    while seed == first or time.monotonic() < end:
        # Its signal ends the process even within the extension, and a busy machine does not set it off.
        signal.setitimer(signal.ITIMER_PROF, _PROCESSOR_SECONDS)
        try:
            pipe.send((case(seed), ""))
        except BaseException as error:  # A panic in the extension is no Exception.
            frames = traceback.extract_tb(error.__traceback__)
            frame = next((frame for frame in reversed(frames) if "freerun" in frame.filename), frames[-1])
            pipe.send((f"FAULT {type(error).__name__} at {frame.filename}:{frame.lineno}", str(error)[:200]))
        seed += 1


def run(case: Case, first: int, seconds: float) -> Counter[str]:
    """Prints the first seed that meets each fault."""
    context, outcomes, end = multiprocessing.get_context("fork"), Counter[str](), time.monotonic() + seconds
    while not outcomes or time.monotonic() < end:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=_serve, args=(case, first + outcomes.total(), end, sender))
        child.start()
        sender.close()
        while not receiver.closed:
            try:
                outcome, detail = receiver.recv()
            except EOFError:
                receiver.close()
                child.join()
                if not child.exitcode:
                    break
                outcome, detail = f"FAULT exit status {child.exitcode} at seed {first + outcomes.total()}", ""
            if outcome.startswith("FAULT") and outcome not in outcomes:
                print(f"seed {first + outcomes.total()}: {outcome}: {detail}", flush=True)
            outcomes[outcome] += 1
    return outcomes


def main(case: Case, prepare: Callable[[], object] = tuple) -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, default=60, help="with 0, one case runs and shows its traceback")
    parser.add_argument("--seed", type=int, default=0, help="of the first case")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    prepare()
    if not options.seconds:
        print(case(options.seed))
        return
    outcomes = run(case, options.seed, options.seconds)
    print(f"{outcomes.total():,} cases:", *(f"{count:8,} {name}" for name, count in outcomes.most_common()), sep="\n")
    sys.exit(any(name.startswith("FAULT") for name in outcomes))
