"""Regenerates the scoreboard in docs/performance.md: each marked section gets the tables that its benchmark prints."""

import argparse
import re
import subprocess
import sys
from pathlib import Path

from freerun._io.files import write_atomically

PAGE = Path(__file__).parents[1] / "docs" / "performance.md"
SECTION = re.compile(r"<!-- benches\.((\S+).*) -->\n(?s:.*?)<!-- end -->")


def record(name: str, printed: str) -> None:
    tables = "\n".join(re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE))

    def filled(section: re.Match[str]) -> str:
        return f"<!-- benches.{section[1]} -->\n\n{tables}\n<!-- end -->" if section[2] == name else section[0]

    write_atomically(PAGE, SECTION.sub(filled, PAGE.read_text(encoding="utf-8")).encode())


if __name__ == "__main__":
    commands = {section[2]: section[1].split() for section in SECTION.finditer(PAGE.read_text(encoding="utf-8"))}
    parser = argparse.ArgumentParser(prog="python -m benches", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"left out, all of {', '.join(commands)}")
    names, failed = parser.parse_args().names or [*commands], []
    if unknown := set(names) - commands.keys():
        parser.error(f"there is no section for {', '.join(unknown)}")
    for name in names:
        print(name, file=sys.stderr)
        done = subprocess.run(
            [sys.executable, "-m", f"benches.{name}", *commands[name][1:]], stdout=subprocess.PIPE, text=True
        )
        if done.returncode:
            failed.append(name)
        else:
            record(name, done.stdout)
    sys.exit(f"These failed, and keep their old figures: {', '.join(failed)}" if failed else 0)
