"""Persistent storage of finished trials, so that an interrupted search repeats none of them."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import optuna
from optuna.distributions import BaseDistribution

from riskflock.errors import RiskflockError, get_first_line, redact_credentials
from riskflock.model_selection.records import TrialResult
from riskflock.model_selection.sampling import build_optuna_trial
from riskflock.utils.files import write_atomic

type Distributions = Mapping[str, BaseDistribution]


class StorageError(RiskflockError):
    """Trials cannot be read or written. This stops the study, and is not a model's failure."""


class TrialStorage(Protocol):
    """The finished trials of one search. Methods raise `StorageError` if the storage fails."""

    def read_trials(self) -> dict[int, TrialResult]:
        """Return the stored trials by number."""

    def add_trial(self, result: TrialResult, distributions: Distributions) -> None:
        """Store `result` atomically. Its parameters are from `distributions`."""


@dataclass(frozen=True)
class FileTrialStorage:
    """One JSON file for each trial. Optuna's journal file would stay locked after a SIGKILL."""

    directory: Path

    def read_trials(self) -> dict[int, TrialResult]:
        """Return the stored trials by number."""
        with self._wrap_os_errors():
            contents = [path.read_bytes() for path in self.directory.glob("[0-9]*.json")]
        return _parse_results(contents)

    def add_trial(self, result: TrialResult, distributions: Distributions) -> None:
        """Write `result` atomically to a file that is named after its number."""
        content = result.model_dump_json().encode()
        with self._wrap_os_errors():
            write_atomic(self.directory / f"{result.trial.number}.json", content)

    @contextmanager
    def _wrap_os_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot store trials in {self.directory}: {error.strerror or error}"
            ) from error


@dataclass(frozen=True)
class DatabaseTrialStorage:
    """An Optuna study in the database at `url`, which every worker must be able to connect to."""

    url: str = field(repr=False)
    study_name: str

    def read_trials(self) -> dict[int, TrialResult]:
        """Return the stored trials by number."""
        with self._open_study() as study:
            contents = [optuna_trial.user_attrs["record"] for optuna_trial in study.trials]
            return _parse_results(contents)

    def add_trial(self, result: TrialResult, distributions: Distributions) -> None:
        """Add `result` to the study, with its whole record as a user attribute."""
        frozen_trial = build_optuna_trial(result, distributions)
        frozen_trial.set_user_attr("record", result.model_dump_json())
        with self._open_study() as study:
            study.add_trial(frozen_trial)

    def delete_study(self) -> None:
        """Delete the study, if it exists."""
        with _open_database(self.url) as storage, suppress(KeyError):
            optuna.delete_study(study_name=self.study_name, storage=storage)

    @contextmanager
    def _open_study(self) -> Iterator[optuna.Study]:
        with _open_database(self.url) as storage:
            yield optuna.create_study(
                storage=storage, study_name=self.study_name, load_if_exists=True
            )


def prepare_database(url: str) -> None:
    """Create Optuna's tables before the workers start, because concurrent creation fails."""
    with _open_database(url):
        _connect_storage.cache_clear()  # forked workers must not inherit the connection


def _parse_results(contents: Iterable[str | bytes]) -> dict[int, TrialResult]:
    """Return the results by trial number. A damaged one is omitted, so that it runs again."""
    results = {}
    for content in contents:
        with suppress(ValueError):
            result = TrialResult.model_validate_json(content)
            results[result.trial.number] = result
    return results


@contextmanager
def _open_database(url: str) -> Iterator[Any]:
    """Yield Optuna's storage, and convert any error to a `StorageError` without credentials."""
    try:
        yield _connect_storage(url)
    except Exception as error:  # from SQLAlchemy, Alembic, the driver or Optuna
        reason = get_first_line(error)
        if isinstance(error, ImportError):
            reason = 'no driver. In riskflock\'s source directory, run: pip install ".[postgres]"'
        message = f"Optuna's storage at {url} cannot be used: {reason}"
        raise StorageError(redact_credentials(message, url)) from None


@cache
def _connect_storage(url: str) -> Any:
    return optuna.storages.RDBStorage(url, engine_kwargs={"pool_pre_ping": True})
