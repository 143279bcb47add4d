"""A progress bar that appears only once the work has proved long."""

import time
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.progress import Progress as Bar

_QUIET_SECONDS = 2.0
"""A bar for shorter work would only flicker."""


class Progress:
    """`wanted` is True for at once, False for never, and None for after a while on a terminal or in a notebook."""

    def __init__(self, wanted: bool | None) -> None:
        self._wanted = wanted
        self._due = time.monotonic() + (0 if wanted else _QUIET_SECONDS)
        self._bar: Bar | None = None

    def show(self, activity: str, share: float | None = None, best: float | None = None) -> None:
        if self._wanted is False or time.monotonic() < self._due:
            return
        self._bar = self._bar or self._open()
        note = "" if best is None else f"best {best:.6g}"
        task = self._bar.tasks[0]
        task.total = None if share is None else 1
        self._bar.update(task.id, description=activity, completed=share or 0, note=note, refresh=True)

    def _open(self) -> "Bar":
        from rich import console, progress

        screen = console.Console(stderr=True)
        bar = progress.Progress(
            "{task.description}",
            progress.BarColumn(),
            progress.TimeElapsedColumn(),
            "{task.fields[note]}",
            console=screen,
            transient=not self._wanted,
            disable=not (self._wanted or screen.is_terminal or screen.is_jupyter),
            redirect_stdout=False,
        )
        bar.add_task("", total=None, note="")
        bar.start()
        return bar

    def close(self) -> None:
        if self._bar and not self._bar.disable:
            self._bar.stop()
