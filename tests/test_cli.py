import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import freerun as fr
from freerun._cli import main
from freerun._cli.records import time_column

RANDOM = np.random.default_rng(0)
PUMP = np.repeat(RANDOM.uniform(0, 1, 60), 5)
TANK = """
import freerun as fr
model = fr.ODE(lambda x, u, p: {"h": p.b * u.q - p.a * x.h}, {"h": 0.0}, {"a": (0.1, 5), "b": (0.1, 5)}, ["q"])
"""
exec(TANK, scope := {})
LEVEL = scope["model"].with_params(a=1, b=2).simulate(fr.Data(PUMP, dt=0.5)) + RANDOM.normal(0, 0.01, 300)
TIMES = 0.5 * np.arange(300)
FIT = "fit run.csv --inputs pump --outputs level --time t"


def write(name, header, *columns):
    np.savetxt(name, np.transpose(columns), delimiter=",", header=header, comments="", encoding="utf-8")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    write("run.csv", "t,pump,level", TIMES, PUMP, LEVEL)
    write("new.csv", "pump,t", PUMP, TIMES)
    Path("tanks.py").write_text(TANK)


@pytest.fixture
def freerun(capsys):
    def run(line, code=0):
        found, printed = main(shlex.split(line)), capsys.readouterr()
        assert found == code, printed.err
        return printed

    return run


def test_the_demo_recovers_its_parameters(monkeypatch):
    monkeypatch.delenv("FREERUN_DATA", raising=False)
    printed = subprocess.run([sys.executable, "-m", "freerun", "demo"], capture_output=True, text=True, check=True)
    errors = [abs(float(error)) for error in re.findall(r"(-?[\d.]+)%$", printed.stdout, re.MULTILINE)]
    assert (len(errors), printed.stderr) == (6, "")
    assert max(errors) < 3
    assert float(re.search(r"Test error.*RMSE (\S+),", printed.stdout)[1]) < 4e-6


def test_the_manuals_commands_run(freerun):
    page = (Path(__file__).parents[1] / "docs" / "command-line.md").read_text()
    for line in re.findall(r"^freerun (.*)", page, re.MULTILINE):
        freerun(line + " --effort 0.1" * line.startswith("fit"))
    assert np.loadtxt("predicted.csv", delimiter=",", skiprows=1)[20:] == pytest.approx(
        np.c_[TIMES, LEVEL][20:], abs=0.05
    )
    assert "model_step" in Path("model.c").read_text()
    assert fr.load("tanks.json").params == pytest.approx({"a": 1, "b": 2}, rel=0.01)


def test_only_the_columns_are_needed_and_nothing_is_written_over(freerun):
    for _ in range(2):
        printed = freerun("fit run.csv --inputs pump --outputs level --model linear")
    assert "'t' was taken for the time" in printed.err
    assert {path.name for path in Path().glob("run-*")} == {
        f"run{n}-{kind}" for n in ("", "-2") for kind in ("model.json", "report.html")
    }


def test_json_and_a_limit_on_the_error(freerun):
    Path("tanks.py").write_text(TANK + "print(model)")
    result = json.loads(freerun(f"{FIT} --model tanks.py --test run.csv --out m.json --json --max-nmse 1e-6", 3).out)
    assert abs(result["params"]["a"] - 1) < 4 * result["stderr"]["a"]
    assert [result["held_out"]["rmse"], result["test"]["rmse"]] == pytest.approx([0.01, 0.01], rel=0.15)
    scored = json.loads(freerun("simulate m.json run.csv --json").out)
    assert scored["score"] == pytest.approx(result["test"])
    assert list(scored["run"]["outputs"]) == ["level"]


def test_a_files_positions_and_sample_time_are_remembered(freerun):
    write("bare.csv", "", PUMP, LEVEL)
    write("inputs.csv", "", PUMP)
    freerun("fit bare.csv --inputs 0 --outputs 1 --dt 0.5 --model tanks.py --out m.json")
    fr.load("m.json").save("m.json")
    assert "RMSE 0.0" in freerun("simulate m.json bare.csv").err
    printed = freerun("simulate m.json inputs.csv")
    assert "sampled every 0.5" in printed.err
    assert np.loadtxt(printed.out.splitlines()[1:], delimiter=",") == pytest.approx(np.c_[TIMES, LEVEL], abs=0.05)


@pytest.mark.parametrize("model", ["linear", "tanks.py"])
def test_another_sample_time_is_adapted_to(freerun, model):
    write("fine.csv", "t,pump", 0.25 * np.arange(600), np.repeat(PUMP, 2))
    freerun(f"{FIT} --model {model} --out m.json")
    printed = freerun("simulate m.json fine.csv --hold zoh")
    times, run = np.loadtxt(printed.out.splitlines()[1:], delimiter=",").T
    assert ("resampled every 0.5" in printed.err) == (model == "linear")
    assert np.interp(TIMES, times, run)[20:] == pytest.approx(LEVEL[20:], abs=0.05)


def test_uneven_times_are_resampled_for_a_lagged_model(freerun):
    write("run.csv", "t,pump,level", *np.delete([TIMES, PUMP, LEVEL], [52, 102], axis=1))
    assert "was resampled every 0.5" in freerun(f"{FIT} --model narx --report r.html").err
    assert "was resampled" in Path("r.html").read_text()


@pytest.mark.parametrize("name", ["<script>", "=SUM(A1)", "*/", "Température (°C)"])
def test_names_stay_text(freerun, name):
    write("run.csv", f"t,pump,{name}", TIMES, PUMP, LEVEL)
    freerun(f"fit run.csv --inputs pump --outputs '{name}' --model linear --out m.json --report r.html")
    assert freerun("simulate m.json run.csv").out.splitlines()[0] == "t," + "'" * (name[0] == "=") + name
    assert "<script" not in Path("r.html").read_text()


def test_the_verdict_is_printed_without_a_report(freerun):
    write("other.csv", "t,pump,level", TIMES, PUMP, LEVEL[::-1])
    assert "Do not trust" in freerun(f"{FIT} --model linear --test other.csv --out m.json").out
    assert json.loads(freerun(f"{FIT} --model linear --out m.json --json").out)["trust"]["grade"] == "good"


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="there are no named pipes here")
def test_a_pipe_or_device_is_not_replaced_by_a_file(freerun):
    os.mkfifo("pipe")
    assert "Name a file" in freerun(f"{FIT} --out pipe", 1).err
    assert Path("pipe").is_fifo()


@pytest.mark.parametrize(
    ("header", "time"),
    [
        ("t_out,T,time_constant", None),
        ("t_out,Time (s)", "Time (s)"),
        ("time_ms,x", "time_ms"),
        ("t,time", None),
        ("Date,Time,x", "Date,Time"),
    ],
)
def test_which_names_are_taken_for_the_time(header, time):
    assert time_column(header.split(","), []) == time


def test_a_date_and_a_time_of_day_are_joined(freerun):
    stamps = np.datetime64("2024-03-01T23:58:00") + 2 * np.arange(300)
    rows = (f"{str(stamp).replace('T', ',')},{u},{y}\n" for stamp, u, y in zip(stamps, PUMP, LEVEL, strict=True))
    Path("run.csv").write_text("Date,Time,pump,level\n" + "".join(rows))
    assert "Sample time     2" in freerun("fit run.csv --inputs pump --outputs level --model linear --out m.json").out
    assert freerun("simulate m.json run.csv").out.splitlines()[-1].startswith("598.0,")


def test_columns_chosen_by_position_are_not_crossed_in_silence(freerun):
    write("moved.csv", "level,t,pump", LEVEL, TIMES, PUMP)
    freerun("fit run.csv --inputs 1 --outputs 2 --time 0 --model linear --out m.json")
    assert freerun("simulate m.json moved.csv --json") == freerun("simulate m.json run.csv --json")
    write("other.csv", "t,valve,flow", TIMES, PUMP, LEVEL)
    assert (
        "same signals" in freerun("fit run.csv other.csv --inputs 1 --outputs 2 --dt 1 --model linear --out m.json").err
    )


@pytest.mark.parametrize(
    ("fit", "columns", "note"),
    [
        ("--model tanks.py", (1000 * TIMES, PUMP, LEVEL), "in one unit"),
        ("--model linear", (TIMES, 30 * PUMP, LEVEL), "extrapolates"),
        ("--model linear", (TIMES, PUMP, np.nan * LEVEL), "not scored"),
    ],
)
def test_simulate_says_what_is_doubtful(freerun, fit, columns, note):
    write("new.csv", "t,pump,level", *columns)
    freerun(f"{FIT} {fit} --out m.json")
    assert note in freerun("simulate m.json new.csv").err


def test_it_says_how_other_names_met_the_models_inputs(freerun):
    Path("two.py").write_text(TANK.replace("u.q", "(u.q + u.leak)").replace('["q"]', '["q", "leak"]'))
    write("run.csv", "t,pump,drain,level", TIMES, PUMP, 0 * PUMP, LEVEL)
    printed = freerun("fit run.csv --inputs drain pump --outputs level --model two.py --out m.json")
    assert "'drain' is 'q', 'pump' is 'leak'" in printed.err


def test_a_unit_of_time_is_remembered(freerun):
    write("run.csv", "t,pump,level", 1000 * TIMES, PUMP, LEVEL)
    freerun(f"{FIT} --time-unit ms --model tanks.py --out m.json")
    assert json.loads(freerun("simulate m.json run.csv --json").out)["score"]["rmse"] < 0.02


def test_a_divergence_has_its_own_code(freerun):
    fr.Discrete(lambda x, u, p: {"y": x.y**2 + u.pump}, {"y": 2.0}, {}, ["pump"]).save("m.json")
    assert "diverged at sample" in freerun("simulate m.json new.csv", 3).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("demo --seed -1", "--seed"),
        ("fit none.csv --outputs y", "none.csv"),
        ("fit run.csv --inputs pomp --outputs level --dt 1", "Did you mean 'pump'"),
        (f"{FIT} --out run.csv", "written over"),
        (f"{FIT} --out no/m.json", "folder is missing"),
        (f"{FIT} --model tanks.py:model --out tanks.py", "written over"),
        (f"{FIT} --model m.json --report m.json", "written over"),
        (f"{FIT} --model leaves.py", "line 1: SystemExit"),
        ("fit slow.csv --inputs 0 --outputs 1 --model duffing", "Give --dt or --time."),
        ("simulate m.json gap.csv", "Give --fill 'zoh'"),
        (f"{FIT} --split 70", "between 0 and 1"),
        (f"{FIT} --model dufing", "Did you mean 'duffing'"),
        (f"{FIT} --model broken.py", "line 2: ZeroDivisionError"),
        (f"{FIT} --model tanks.py:other", "must set `other`"),
        ("simulate run.csv run.csv", "not JSON"),
        ("simulate m.json slow.csv", "in one unit"),
        ("simulate m.json untimed.csv", "Give --time or --dt"),
        ("export m.json --dt 7", "0.5"),
    ],
)
def test_a_mistake_gets_one_line(freerun, line, message):
    Path("broken.py").write_text("\n1 / 0")
    Path("leaves.py").write_text("raise SystemExit(0)")
    Path("gap.csv").write_text("t,pump\n0,1\n0.5,\n1,1\n")
    write("slow.csv", "t,pump", 1000 * TIMES, PUMP)
    write("untimed.csv", "pump", PUMP)
    if " m.json" in line:
        freerun(f"{FIT} --model linear --out m.json")
    printed = freerun(line, 1)
    assert (printed.out, printed.err.count("\n")) == ("", 1)
    assert message in printed.err


@pytest.mark.parametrize(("option", "is_kept"), [("", False), ("--loss huber", False), ("--loss squares", True)])
def test_the_held_out_fits_take_the_main_fits_loss(capsys, option, is_kept):
    write("run.csv", "t,pump,level", TIMES, PUMP, np.where(np.arange(300) == 150, -999, LEVEL))
    main(shlex.split(f"{FIT} --model tanks.py --out model.json --json {option}"))
    assert (json.loads(capsys.readouterr().out)["held_out"]["rmse"] > 0.02) == is_kept


def test_before_starts_a_run_at_rest(capsys):
    fr.NARX(terms={"y[k-1]": 0.5, "pump[k-1]": 1.0}).save("model.json")
    write("step.csv", "pump", np.ones(3))
    assert main(shlex.split("simulate model.json step.csv --before 0 --json")) == 0
    assert [*json.loads(capsys.readouterr().out)["run"]["outputs"].values()] == [[0, 1, 1.5]]
