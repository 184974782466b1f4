"""The terminal's view of a running study."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager

import click

from riskflock.cli import display
from riskflock.evaluation.results import EvaluationResult
from riskflock.study.check import CohortSummary
from riskflock.study.results import StoredResults
from riskflock.study.run import PublishedStudy, StudyListener
from riskflock.utils.findings import Finding
lazy from riskflock.cli.results import show_published, show_results


class TerminalListener(StudyListener):
    """Prints a study's audit, progress and results."""

    def on_checked(self, summary: CohortSummary) -> None:
        display.show_summary(summary)

    def track_fits(
        self, models: Iterable[str], fit_count: int
    ) -> AbstractContextManager[Callable[[str], None]]:
        return display.show_progress(models, fit_count)

    def on_findings(self, findings: Sequence[Finding]) -> None:
        display.show_findings(findings)

    def on_compared(self, results: StoredResults, evaluation: EvaluationResult) -> None:
        show_results(results, evaluation)


def show_published_study(study: PublishedStudy) -> None:
    """Print what was registered, and exit with status 1 if a model failed."""
    show_published(study.registration, study.results, study.evaluation)
    if failures := study.results.failures:
        raise click.ClickException(
            "\n".join(f"{model} failed: {message}" for model, message in failures.items())
        )
