"""The layout of the output directories of a study and of an external validation."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from riskflock.errors import RiskflockError
from riskflock.migrations import get_format_1_pipeline_path
from riskflock.report.document import CHART_NAMES
from riskflock.utils.edit_detection import read_word_identifier
from riskflock.utils.files import has_json_keys, hash_file
from riskflock.utils.ownership import OutputDirectory

PROGRESS_PATTERN = "/.progress/"


class ReportDirectory(OutputDirectory):
    """The files that both a study and an external validation write."""

    private_patterns: tuple[str, ...] = ("/predictions.csv",)

    def __init__(self, root: Path, command: str) -> None:
        super().__init__(root, command)
        self.metrics = root / "metrics.json"
        self.evidence = root / "evidence.json"
        self.predictions = root / "predictions.csv"
        self.report = root / "report.html"
        self.tables = root / "tables.xlsx"
        self.word_document = root / "report.docx"

    def list_timestamp_paths(self) -> list[Path]:
        """Return the first and the last file of the report."""
        return [self.metrics, self.evidence]

    def get_chart_paths(self, name: str) -> tuple[Path, Path]:
        """Return the PNG and SVG paths of the chart `name`."""
        return self.root / "plots" / f"{name}.png", self.root / "svg" / f"{name}.svg"

    def list_report_paths(self) -> list[Path]:
        """Return the paths of the report, its tables and figures, and the predictions."""
        chart_paths = [path for name in CHART_NAMES for path in self.get_chart_paths(name)]
        return [
            self.metrics,
            self.evidence,
            self.predictions,
            self.report,
            self.tables,
            self.word_document,
            *chart_paths,
        ]

    def find_shareable_files(self) -> dict[Path, str | None]:
        """Return the report's files, which hold no patient's row, with their artifact paths."""
        files: dict[Path, str | None] = dict.fromkeys([self.report, self.tables, self.evidence])
        # Earlier releases wrote no Word file, so one at this path may be the user's. It may also be
        # another revision's, in a project whose dvc.yaml does not list it.
        if read_word_identifier(self.word_document) == hash_file(self.report):
            files[self.word_document] = None
        chart_paths = [path for name in CHART_NAMES for path in self.get_chart_paths(name)]
        return files | {path: path.parent.name for path in chart_paths if path.exists()}

    def check_input_not_overwritten(self, table_path: Path) -> None:
        """Raise if the input at `table_path` is one of the files that the command writes."""
        if table_path.resolve() in map(Path.resolve, self.list_reserved_paths()):
            raise RiskflockError(f"The results would overwrite {table_path}. Choose another --out.")


class ValidationDirectory(ReportDirectory):
    """The output of `riskflock validate`."""

    def __init__(self, root: Path) -> None:
        super().__init__(root, "validate")
        self.drift = root / "drift.csv"

    def list_reserved_paths(self) -> list[Path]:
        """Return every path that a validation can write."""
        return [*self.list_report_paths(), self.drift]

    def is_earlier_output(self) -> bool:
        """Return whether the directory has an evaluation that is not a study's."""
        is_study = StudyDirectory(self.root).is_earlier_output()
        return has_json_keys(self.evidence, ["format", "estimates"]) and not is_study


class StudyDirectory(ReportDirectory):
    """The output of `riskflock run`, or of DVC's stages."""

    private_patterns = (*ReportDirectory.private_patterns, "/models/*/*.npz", PROGRESS_PATTERN)

    def __init__(self, root: Path) -> None:
        super().__init__(root, "run")
        self.cohort = root / "cohort.json"
        self.settings = root / "settings.json"
        self.training = root / "training.json"
        self.models = root / "models"
        self.optuna_log = root / "optuna.log"
        self.progress = root / ".progress"  # checkpoints of unfinished models

    def get_figure_path(self, model: str) -> Path:
        """Return the path of the summary figure of `model`."""
        return self.root / "figures" / f"{model}.png"

    def get_record_path(self, model: str) -> Path:
        """Return the path of the `ModelRecord` of `model`."""
        return self.models / model / "result.json"

    def get_predictions_path(self, model: str) -> Path:
        """Return the path of the out-of-fold predictions of `model`."""
        return self.models / model / "held_out.npz"

    def get_refits_path(self, model: str) -> Path:
        """Return the path of the predictions of the bootstrap refits of `model`."""
        return self.models / model / "bootstrap.npz"

    def get_pipeline_path(self, model: str) -> Path:
        """Return the path of the operations of `model`, fitted on all rows."""
        return self.models / model / "pipeline.json"

    def get_searches_path(self, model: str) -> Path:
        """Return the path of the timed trials of `model`, from which optuna.log is written."""
        return self.models / model / "searches.json"

    def get_fits_path(self, model: str) -> Path:
        """Return the path of every fit of `model`, which exists for an ensemble's member."""
        return self.models / model / "fits.npz"

    def get_failure_path(self, model: str) -> Path:
        """Return the path of the error message of `model`, which exists if it failed."""
        return self.models / model / "failure.txt"

    def list_model_paths(self, model: str) -> list[Path]:
        """Return the paths of the results of `model`, in every format."""
        return [
            self.get_record_path(model),
            self.get_predictions_path(model),
            self.get_refits_path(model),
            self.get_searches_path(model),
            self.get_fits_path(model),
            self.get_failure_path(model),
            self.get_pipeline_path(model),
            get_format_1_pipeline_path(self.get_pipeline_path(model)),
        ]

    def list_evaluation_paths(self, models: Iterable[str]) -> list[Path]:
        """Return the paths that training `models` writes or removes."""
        paths = [path for model in models for path in self.list_model_paths(model)]
        paths.append(self.optuna_log)
        gitignore_path = self.root / ".gitignore"
        if (
            not gitignore_path.exists()
            or PROGRESS_PATTERN.encode() not in gitignore_path.read_bytes()
        ):
            paths.append(self.progress)  # no study has run here, so it is not a study's
        return paths

    def list_comparison_paths(self, models: Iterable[str]) -> list[Path]:
        """Return the paths that comparing `models` writes or removes."""
        return [
            *self.list_report_paths(),
            self.settings,
            self.training,
            *map(self.get_figure_path, models),
        ]

    def list_study_paths(self, models: Collection[str]) -> list[Path]:
        """Return the paths that a whole study of `models` writes or removes."""
        return [
            self.cohort,
            *self.list_evaluation_paths(models),
            *self.list_comparison_paths(models),
        ]

    def list_reserved_paths(self) -> list[Path]:
        """Return every path that a study of the models in the directory can write."""
        return self.list_study_paths([path.name for path in self.models.glob("*/")])

    def is_earlier_output(self) -> bool:
        """Return whether the directory has a study's cohort.json or training.json."""
        # DVC removes cohort.json before it runs the first stage.
        return has_json_keys(self.cohort, ["format", "code_sha256"]) or has_json_keys(
            self.training, ["format", "cohort", "predictions"]
        )

    def list_timestamp_paths(self) -> list[Path]:
        """Return the JSON files of the comparison stage, in the order in which it writes them."""
        return [self.metrics, self.training, self.settings, self.evidence]

    def is_editable(self, path: Path) -> bool:
        """Exclude the models' files, which an interrupted rerun writes after the report."""
        return super().is_editable(path) and not path.is_relative_to(self.models)

    def remove_model(self, model: str, kept_paths: Collection[Path] = ()) -> None:
        """Remove an earlier study's files of `model`, except `kept_paths`."""
        paths = [*self.list_model_paths(model), self.get_figure_path(model)]
        if self.remove_files(path for path in paths if path not in kept_paths):
            with suppress(OSError):  # it is not empty
                self.get_record_path(model).parent.rmdir()

    def remove_other_models(self, models: Iterable[str]) -> None:
        """Remove the results of every model that is not one of `models`."""
        for model in {path.name for path in self.models.glob("*/")} - set(models):
            self.remove_model(model)
