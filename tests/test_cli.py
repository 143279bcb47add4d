import re
import subprocess
import sys


def test_the_demo_recovers_its_parameters(monkeypatch):
    monkeypatch.delenv("FREERUN_DATA", raising=False)
    printed = subprocess.run([sys.executable, "-m", "freerun", "demo"], capture_output=True, text=True, check=True)
    errors = [abs(float(error)) for error in re.findall(r"(-?[\d.]+)%$", printed.stdout, re.MULTILINE)]
    assert (len(errors), printed.stderr) == (6, "")
    assert max(errors) < 3
    assert float(re.search(r"Test error.*RMSE (\S+),", printed.stdout)[1]) < 4e-6


def test_a_mistake_gets_a_message_and_no_traceback():
    printed = subprocess.run([sys.executable, "-m", "freerun", "demo", "--seed", "-1"], capture_output=True, text=True)
    assert (printed.returncode, printed.stderr.count("\n")) == (1, 1)
    assert "--seed" in printed.stderr
