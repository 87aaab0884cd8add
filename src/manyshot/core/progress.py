"""How slow work reports its progress, and the bars that show it on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    ProgressColumn,
    Task,
    TaskID,
    TextColumn,
    TimeRemainingColumn,
)
from rich.progress import Progress as Bars
from rich.text import Text

Progress = Callable[[str, int, int], None]
"""Called with a stage's name, how much of it is done, and its total."""


_SECONDS_BETWEEN_LOG_LINES = 15
_SECONDS_A_STEP = 0.05  # A bar takes longer to move than a stored row to label.


def no_progress(stage: str, done: int, total: int) -> None:
    pass


class _Rate(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(f"{task.speed:,.1f}/s" if task.speed else "", style="progress.data.speed")


@contextmanager
def progress_bars(or_lines: bool = True) -> Iterator[Progress]:
    """Where nothing can be redrawn, as in a log file, a line now and then may take their place."""
    console = Console(stderr=True)
    can_redraw = bool(find_spec("ipywidgets")) if console.is_jupyter else console.is_terminal
    bars = Bars(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        _Rate(),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        speed_estimate_period=300,  # Replies come in bursts, minutes apart on a slow server.
    )
    tasks: dict[str, TaskID] = {}
    logged = drawn = time.monotonic()

    def report(stage: str, done: int, total: int) -> None:
        nonlocal logged, drawn
        if stage in tasks and 0 < done < total and time.monotonic() - drawn < _SECONDS_A_STEP:
            return
        drawn = time.monotonic()
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=total)
        bars.update(tasks[stage], completed=done, total=total, visible=done < total)
        if or_lines and not can_redraw and time.monotonic() - logged > _SECONDS_BETWEEN_LOG_LINES:
            logged = time.monotonic()
            console.print(bars.make_tasks_table(t for t in bars.tasks if t.id == tasks[stage]))

    if can_redraw:
        bars.start()
    try:
        yield report
    finally:
        if can_redraw:
            bars.stop()
