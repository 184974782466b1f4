"""A model's stored searches, and their conversion to a journal file that Optuna opens."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from optuna.distributions import json_to_distribution
from optuna.storages import JournalStorage
from optuna.storages.journal import BaseJournalBackend
from optuna.study import StudyDirection

from riskflock.config import StrictModel
from riskflock.model_selection.records import Search
from riskflock.model_selection.sampling import build_optuna_trial
from riskflock.model_selection.tuning import suppress_optuna_logs

# Optuna's own identifier is random, so the same searches would give a different file each time.
WORKER_ID = "riskflock"


class SearchFile(StrictModel):
    """One model's searches.json: the search on all rows, and then that of each split."""

    format: Literal[1] = 1
    searches: list[Search]


def read_searches(path: Path) -> list[Search]:
    """Return the searches in the searches.json at `path`; none if it is absent or damaged."""
    try:
        return SearchFile.model_validate_json(path.read_bytes()).searches
    except FileNotFoundError, ValueError:
        return []


def format_journal(searches: Iterable[Search]) -> bytes:
    """Return the content of an Optuna journal file with a study for each distinct search name."""
    backend = _MemoryJournal()
    storage = JournalStorage(backend)
    with suppress_optuna_logs():
        for name, search in {search.name: search for search in searches}.items():
            study_id = storage.create_new_study([StudyDirection.MINIMIZE], name)
            storage.set_study_user_attr(study_id, "selected_trial", search.selected_number)
            distributions = {
                parameter: json_to_distribution(content)
                for parameter, content in search.distributions.items()
            }
            for result in search.trials:
                storage.create_new_trial(study_id, build_optuna_trial(result, distributions))
    entries = (entry | {"worker_id": WORKER_ID} for entry in backend.entries)
    return "".join(f"{json.dumps(entry, separators=(',', ':'))}\n" for entry in entries).encode()


class _MemoryJournal(BaseJournalBackend):
    """Collects a journal's entries. Optuna's file backend would lock and fsync for each one."""

    def __init__(self) -> None:
        self.entries: list[dict[str, Any]] = []

    def read_logs(self, log_number_from: int) -> list[dict[str, Any]]:
        return self.entries[log_number_from:]

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        self.entries += logs
