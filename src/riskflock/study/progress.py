"""The display of progress: bars in a terminal or a notebook, and lines in a log."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from html import escape

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn
lazy from IPython.display import display  # only a notebook has it


@contextmanager
def track_progress(
    console: Console, names: Iterable[str], total: int, unit: str = "fits"
) -> Iterator[Callable[[str], None]]:
    """Display a count up to `total` for each of `names`; yield the function to increment one."""
    counts = dict.fromkeys(names, 0)
    columns = "{task.description}", BarColumn(), MofNCompleteColumn(), unit, TimeElapsedColumn()
    has_terminal_bars = console.is_terminal and not console.is_jupyter
    bars = Progress(*columns, console=console, disable=not has_terminal_bars)
    task_ids = {name: bars.add_task(name, total=total) for name in counts}
    if console.is_jupyter:
        # rich's own bars need ipywidgets in a notebook.
        notebook_output = display(_format_html_bars(counts, total, unit), raw=True, display_id=True)

    def increment_count(name: str) -> None:
        counts[name] += 1
        if console.is_jupyter:
            notebook_output.update(_format_html_bars(counts, total, unit), raw=True)
        elif has_terminal_bars:
            bars.advance(task_ids[name])
        else:
            console.print(f"{name}: {counts[name]} of {total} {unit}", soft_wrap=True)

    with bars:
        yield increment_count


def _format_html_bars(counts: dict[str, int], total: int, unit: str) -> dict[str, str]:
    """Return a notebook output, keyed by MIME type, with one bar for each of `counts`."""
    rows = "".join(
        f'<tr><td>{escape(name)}</td><td><progress value="{count}" max="{total}"></progress></td>'
        f"<td>{count} of {total} {unit}</td></tr>"
        for name, count in counts.items()
    )
    text = "\n".join(f"{name}: {count} of {total} {unit}" for name, count in counts.items())
    return {"text/html": f"<table>{rows}</table>", "text/plain": text}
