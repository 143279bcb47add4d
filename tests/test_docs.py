"""Every Python block of the README and the manual runs, every link leads somewhere, and the reference is whole."""

import inspect
import re
from pathlib import Path

import pooch
import pytest

import freerun as fr

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
REFERENCE = ROOT / "docs" / "reference.md"
PUBLIC = {name: getattr(fr, name) for name in fr.__all__}


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE))


def prose_of(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)


def anchors_of(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def listed_under(heading):
    """The names in the first column of that section's table."""
    section = prose_of(REFERENCE).split(f"## {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"`(\w+)[`(]", " ".join(re.findall(r"^\|(.*?)\|", section, re.MULTILINE))))


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda page: page.name)
def test_a_pages_code_runs_and_prints(page, request, tmp_path, monkeypatch, capsys):
    if re.search(r"fr\.datasets\.(?!bouc_wen_record)", code_of(page)):
        monkeypatch.setenv("FREERUN_DATA", str(request.getfixturevalue("data_folder").resolve()))
    monkeypatch.setattr(pooch, "retrieve", lambda url, *_, **__: pytest.skip(f"FREERUN_DATA lacks the data of {url}"))
    monkeypatch.chdir(tmp_path)
    exec(compile(code_of(page), str(page), "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_links_lead_somewhere(page):
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_the_reference_has_every_public_name_and_no_other():
    assert set(re.findall(r"`fr\.(\w+)`", prose_of(REFERENCE))) == set(PUBLIC)


@pytest.mark.parametrize("name", [name for name, value in PUBLIC.items() if inspect.ismodule(value)])
def test_the_reference_has_a_submodules_names(name):
    assert listed_under(f"`fr.{name}`") == set(PUBLIC[name].__all__)


def test_the_reference_has_every_call_of_a_model():
    families = [kind for kind in PUBLIC.values() if inspect.isclass(kind) and issubclass(kind, fr.Model)]
    section = prose_of(REFERENCE).split("### What every model answers")[1].split("\n## ")[0]
    calls = {call for kind in families for call in dir(kind) if not call.startswith("_")}
    assert calls - set(re.findall(r"`(\w+)[`(]", section)) == set()
