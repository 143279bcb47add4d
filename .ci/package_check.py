"""Installs the last commit as a user would, each way into a new environment outside the checkout.

With no arguments it tries every route. Naming some of wheel, sdist, git and oldest tries only those.
"""

import ast
import os
import re
import subprocess
import sys
import tempfile
import tomllib
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
ROUTES = ("wheel", "sdist", "git", "oldest")
# The name on the import line, where it is not the distribution's with underscores.
DISTRIBUTIONS = {"bs4": "beautifulsoup4", "sklearn": "scikit-learn"}
# Imported only by the calls that convert to them, which say what to install.
OPTIONAL = {"arviz", "control", "sympy"}
# Between them, these reach every dependency.
TESTS_OF_DEPENDENCIES = ("cli", "datasets", "executors", "gp", "plots", "read", "report", "signals", "validation")
TEST_TOOLS = ("h5py", "hypothesis", "openpyxl", "pandas", "pytest")

# Nothing may lead an import back to the checkout. The builds share their compiled crates.
ENVIRONMENT = {name: value for name, value in os.environ.items() if not re.match("PYTHON|PYO3_|VIRTUAL_ENV", name)}
ENVIRONMENT.setdefault("CARGO_TARGET_DIR", str(ROOT / "target" / "package"))
ENVIRONMENT["PIP_DISABLE_PIP_VERSION_CHECK"] = "1"


def run(*command: str | Path, folder: Path) -> str:
    done = subprocess.run(command, cwd=folder, env=ENVIRONMENT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def require_same(what: str, found: set[str], wanted: set[str]) -> None:
    if found != wanted:
        sys.exit(f"{what}: missing {sorted(wanted - found)}, and unwanted {sorted(found - wanted)}.")


def lower_bounds(source: Path) -> dict[str, str]:
    project = tomllib.loads((source / "pyproject.toml").read_text(encoding="utf-8"))["project"]
    return dict(requirement.split(">=") for requirement in project["dependencies"])


def check_imports(source: Path) -> None:
    modules = set()
    for path in (source / "python").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules.add(node.module)
    foreign = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names - OPTIONAL - {"freerun"}
    imported = {DISTRIBUTIONS.get(name, name.replace("_", "-")) for name in foreign}
    require_same("The declared dependencies", set(lower_bounds(source)), imported)


def check_content(wheel: Path, source: Path) -> None:
    """Every committed file of the package counts: `__init__.pyi`, for one, is read at run time."""
    wanted = set(run("git", "ls-files", folder=source / "python").splitlines()) | {"freerun/_core.abi3.so"}
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    require_same("The wheel's files", {name for name in names if ".dist-info/" not in name}, wanted)
    if not any(name.endswith(".dist-info/licenses/LICENSE") for name in names):
        sys.exit("The wheel has no licence.")


def installed(home: Path, *requirements: str | Path) -> Path:
    """Makes an environment, runs the demo in it, and gives its Python."""
    run(sys.executable, "-m", "venv", home, folder=home.parent)
    python = home / "bin" / "python"
    run(python, "-m", "pip", "install", "--no-compile", *requirements, folder=home)
    run(python, "-m", "pip", "check", folder=home)
    if not Path(run(python, "-c", "import freerun; print(freerun.__file__)", folder=home).strip()).is_relative_to(home):
        sys.exit(f"freerun was not imported from {home}.")
    print(f"{home.name}: {run(home / 'bin' / 'freerun', 'demo', folder=home).splitlines()[-1]}", flush=True)
    return python


def check_oldest(home: Path, wheel: Path, source: Path) -> None:
    pins = [f"{name}=={version}" for name, version in lower_bounds(source).items()]
    python = installed(home, wheel, *pins, *TEST_TOOLS)
    tests = [f"tests/test_{name}.py" for name in TESTS_OF_DEPENDENCIES]
    # Old libraries call what their own newer dependencies deprecate.
    report = run(python, "-m", "pytest", "-q", "--tb=short", "-W", "ignore::DeprecationWarning", *tests, folder=source)
    print(f"{home.name}: {report.splitlines()[-1]}")


def main(routes: list[str]) -> None:
    if not set(routes) <= set(ROUTES):
        sys.exit(f"The routes are {', '.join(ROUTES)}.")
    with tempfile.TemporaryDirectory(prefix="freerun-package-") as name:
        folder = Path(name).resolve()
        source, dist, maturin = folder / "source", folder / "dist", Path(sys.executable).with_name("maturin")
        run("git", "clone", ROOT, source, folder=folder)
        check_imports(source)
        run(maturin, "sdist", "--out", dist, folder=source)
        run(maturin, "build", "--release", "--locked", "--out", dist, folder=source)
        (wheel,), (sdist,) = dist.glob("*.whl"), dist.glob("*.tar.gz")
        check_content(wheel, source)
        print(f"{wheel.name} has the right files and dependencies.", flush=True)
        requirements = {"wheel": wheel, "sdist": sdist, "git": f"git+{source.as_uri()}"}
        for route in routes or ROUTES:
            if route == "oldest":
                check_oldest(folder / route, wheel, source)
            else:
                installed(folder / route, requirements[route])


if __name__ == "__main__":
    main(sys.argv[1:])
