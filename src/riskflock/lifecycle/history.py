"""`riskflock history`: a registered model's versions, their settings, and its events."""

import hashlib
import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from riskflock.errors import RiskflockError
from riskflock.study.lineage import CommitIndex, Lineage
from riskflock.tracking.artifacts import EVIDENCE_FILE_NAME
from riskflock.tracking.registry import (
    PromotionEvent,
    get_aliases,
    list_events,
    list_versions,
    resolve_version,
)
from riskflock.tracking.store import (
    DATA_HASH_TAG,
    DATA_MD5_TAG,
    EVIDENCE_MD5_TAG,
    MODEL_HASH_TAG,
    PARENT_NUMBER_TAG,
    find_project_root,
    is_project,
    open_store,
)
from riskflock.tracking.synchronization import list_absent_versions
from riskflock.tracking.versions import Version
lazy from riskflock.lifecycle.external import read_version_evaluation, read_version_settings

PROVENANCE_TAGS = (MODEL_HASH_TAG, DATA_HASH_TAG, DATA_MD5_TAG, PARENT_NUMBER_TAG)
# The state of the work tree when a study started.
WORK_TREE_TAGS = ("git_commit", "git_uncommitted_changes")


@dataclass(frozen=True)
class VersionSummary:
    """A version's number, model name, aliases and provenance.

    `provenance` has those `PROVENANCE_TAGS` that the version has. If DVC tracks its table, it also
    has the `git_commit` whose dvc.lock holds its results, and the `restore_command`.
    """

    number: int
    model_name: str
    aliases: list[str]
    provenance: dict[str, str]


@dataclass(frozen=True)
class ModelHistory:
    """The `versions` and promotion `events` of a registered model, each oldest first."""

    versions: list[VersionSummary]
    events: list[PromotionEvent]

    def to_json(self) -> str:
        """Return the output of `riskflock history --json`."""
        versions = [
            {
                "version": version.number,
                "model": version.model_name,
                "aliases": version.aliases,
                **version.provenance,
            }
            for version in self.versions
        ]
        events = [event.model_dump() for event in self.events]
        return json.dumps({"versions": versions, "events": events}, indent=1)


def read_history(name: str) -> ModelHistory:
    """Return the history of the registered model `name`."""
    with open_store() as store:
        aliases = get_aliases(store, name)
        absent_versions = list_absent_versions(store, name)
        tags_by_number = {number: record.tags for number, record in absent_versions.items()}
        for version in list_versions(store, name):
            tags_by_number[version.number] = _get_lineage_tags(version)
        events = list_events(store, name)
    commit_index = CommitIndex()
    summaries = [
        VersionSummary(
            number,
            tags.get("model", "imported"),
            sorted(alias for alias, target in aliases.items() if target == number),
            _build_provenance(number, tags, commit_index),
        )
        for number, tags in sorted(tags_by_number.items())
    ]
    return ModelHistory(summaries, events)


def format_version_settings(name: str, version_number: int) -> str:
    """Return the study settings of a version of `name` as JSON, with an absolute table path.

    The key "lineage" stops a rerun on a table that has changed.
    """
    with open_store() as store:
        version = resolve_version(store, name, version_number)
        settings = read_version_settings(version)
        evaluation = read_version_evaluation(version)
        tags = _get_lineage_tags(version)
    if settings is None or evaluation is None:
        raise RiskflockError(f"{version} was not registered by a study, so it has no settings.")
    table_path = find_project_root() / version.training_tables[tags[DATA_HASH_TAG]]
    values = json.loads(settings.replace_table_path(table_path).model_dump_json())
    # `publish --register` does not rewrite the study's settings.
    is_requested = settings.registered_model or version.model_name != evaluation.best_model
    if is_requested and version.model_name in settings.models:
        values["registered_model"] = version.model_name
    values["lineage"] = _build_lineage(version.number, tags).model_dump()
    return json.dumps(values, indent=1, ensure_ascii=False)


def _get_lineage_tags(version: Version) -> dict[str, str]:
    """Return the tags of `version`, with the MD5 of its evidence if it predates that tag."""
    tags = dict(version.tags)
    if EVIDENCE_MD5_TAG not in tags and is_project(find_project_root()):
        with suppress(RiskflockError):  # a version with damaged files is still listed
            if content := version.artifacts.read_report_file(EVIDENCE_FILE_NAME):
                tags[EVIDENCE_MD5_TAG] = hashlib.md5(content, usedforsecurity=False).hexdigest()
    return tags


def _build_lineage(number: int, tags: Mapping[str, str]) -> Lineage:
    return Lineage(
        version=number,
        data_sha256=tags.get(DATA_HASH_TAG, ""),
        data_md5=tags.get(DATA_MD5_TAG),
        evidence_md5=tags.get(EVIDENCE_MD5_TAG),
    )


def _build_provenance(
    number: int, tags: Mapping[str, str], commit_index: CommitIndex
) -> dict[str, str]:
    provenance = {key: tags[key] for key in PROVENANCE_TAGS if key in tags}
    if not is_project(commit_index.root):
        return provenance | {key: tags[key] for key in WORK_TREE_TAGS if key in tags}
    lineage = _build_lineage(number, tags)
    if commit := commit_index.find_commit(lineage.evidence_md5):
        provenance["git_commit"] = commit
    else:
        provenance["note"] = "No commit's dvc.lock holds its results."
    if command := commit_index.format_restore_command(lineage):
        provenance["restore_command"] = command
    return provenance
