import os
import pickle
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import freerun as fr

from .plants import lag, lag_record

DATA = lag_record(5000, noise=0.05, start=0.3)
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs fork and signals")


def test_one_seed_gives_one_result_on_any_number_of_threads():
    fits = [lag(start=(-1, 1)).fit([DATA, DATA[100:900]], seed=3, threads=threads) for threads in (1, 2, 4)]
    assert len({pickle.dumps(fitted) for fitted in fits}) == 1


def test_a_lambda_model_runs_in_another_process():
    fitted = lag().fit(DATA, seed=0)
    code = "import pickle, sys; model, data = pickle.load(sys.stdin.buffer); print(repr(model.score(data).rmse))"
    printed = subprocess.run(
        [sys.executable, "-c", code], input=pickle.dumps((fitted, DATA)), capture_output=True, check=True
    )
    assert float(printed.stdout) == fitted.score(DATA).rmse


@posix_only
@pytest.mark.parametrize("threads", [1, None])
def test_ctrl_c_stops_a_fit_and_keeps_its_best(threads):
    # The timer's thread also shows that a fit releases the interpreter.
    threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt) as stop:
        lag().fit(DATA, seed=0, threads=threads, method=fr.optimizers.JADE(generations=10**8))
    assert stop.value.best.params == pytest.approx({"a": 1, "b": 1}, rel=0.1)
    assert lag().fit(DATA, seed=0).params == pytest.approx({"a": 1, "b": 1}, rel=0.05)


@posix_only
def test_ctrl_c_stops_one_endless_evaluation():
    threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        lag(substeps=10_000).cost(DATA, np.ones((100_000, 2)))
