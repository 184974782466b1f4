"""The training stage of dvc.yaml, which keeps its outputs from one `dvc repro` to the next."""

from pathlib import Path

from riskflock.model_selection.scheduler import Resources
from riskflock.study.check import check_table
from riskflock.study.directory import StudyDirectory
from riskflock.study.run import StudyListener, evaluate_study, prepare_store
from riskflock.study.settings import Settings


class StageDirectory(StudyDirectory):
    """A study's directory in a DVC project.

    The training stage's outputs are riskflock's, even if `dvc pull` or `dvc checkout` wrote them.
    """

    def _is_owned(self, path: Path, hashes: dict[str, list[str]]) -> bool:
        if path in (self.cohort, self.optuna_log) or path.is_relative_to(self.models):
            return path.is_file()
        return super()._is_owned(path, hashes)


def check_and_evaluate_study(
    settings: Settings, directory: StudyDirectory, resources: Resources, listener: StudyListener
) -> None:
    """Check the table, and bring the results of all the models in `directory` up to date."""
    check_result = check_table(settings)
    listener.on_checked(check_result.summary)
    check_result.summary.raise_if_stopped()
    output_paths = [directory.cohort, *directory.list_evaluation_paths(settings.models)]
    with directory.acquire_lock(output_paths):
        evaluate_study(settings, check_result, directory, resources, listener, prepare_store)
