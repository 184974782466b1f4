"""Whether an external cohort is independent of the patients that a version was trained on.

The training tables are read again, because the store holds no row, identifier or hash of either.
"""

import hashlib
import json
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path

import numpy as np

from riskflock.cohort.external import ExternalCohort, ExternalTable, read_external_cohort
from riskflock.cohort.overlap import count_overlapping_rows, estimate_overlap
from riskflock.cohort.settings import TableSettings
from riskflock.cohort.shared_columns import add_shared_columns, list_unselected_names
from riskflock.cohort.shared_identifiers import match_identifiers
from riskflock.errors import RiskflockError
from riskflock.inference.text import normalize_text
from riskflock.io.settings import ReadSettings
from riskflock.tracking.store import find_project_root
from riskflock.tracking.training_tables import open_training_table
from riskflock.tracking.versions import Version
from riskflock.utils.formatting import format_count, quote_value

# A recalibrated version's tag: by SHA-256, how each of its recalibration tables was read.
TABLE_OPTIONS_TAG = "table_options"
# The tag of a version that was recalibrated on a table whose independence was not established.
UNVERIFIED_TAG = "recalibrated_with_override"


@dataclass(frozen=True)
class Independence:
    """The result of comparing an external cohort with a version's training tables.

    Attributes
    ----------
    overlap_count : the estimated number of training patients' rows, unless they can be excluded.
    excluded_rows : the table's row indices of a few matching rows, which must be excluded.
    problems : a clause for each reason why independence is not established.
    warnings : the limits of a comparison that was made.
    """

    overlap_count: int = 0
    excluded_rows: list[int] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def assess_independence(
    version: Version,
    study_settings: TableSettings | None,
    table: ExternalTable,
    external: ExternalCohort,
) -> Independence:
    """Compare `external`, which was read from `table`, with each training table of `version`."""
    row_count = len(external.cohort.y)
    match_mask = np.zeros(row_count, bool)
    excess_count = 0
    reasons = [] if version.training_tables else ["its training table is not on record"]
    warnings = []
    other_names = list_unselected_names(external, study_settings)
    for sha256, relative_path in version.training_tables.items():
        if sha256 == external.table.sha256():
            match_mask[:] = True
            continue
        name = f"its training table {quote_value(Path(relative_path).name)}"
        training = _read_training_cohort(version, sha256, study_settings, table)
        if training is None:
            reasons.append(
                f"{name} has been moved, deleted or changed (restore it, or run dvc fetch "
                "--all-commits)"
            )
            continue
        # The study's table is first, so only its columns remain for a recalibration table.
        training_keys = set(map(normalize_text, training.column_names))
        other_names = [other for other in other_names if normalize_text(other) in training_keys]
        cohorts = (external.cohort, training.cohort)
        if other_names:
            with suppress(RiskflockError):  # an unreadable column leaves the model's inputs
                wider = read_external_cohort(table, version.model, study_settings, other_names)
                other = _read_training_cohort(version, sha256, study_settings, table, other_names)
                cohorts = add_shared_columns(wider, other or training, other_names)
        overlap = estimate_overlap(*cohorts)
        identifier_match = match_identifiers(
            external.cohort, external.identifiers, training.cohort, training.identifiers
        )
        match_mask |= overlap.duplicate_mask | identifier_match.row_mask
        excess_count += overlap.excess_count
        uncompared = identifier_match.uncompared
        renumbered = identifier_match.renumbered
        identifier_count = sum(column.identifies_patients for column in training.identifiers)
        if identifier_count > len(uncompared) + len(renumbered):
            continue
        if uncompared and (uncompared[0].is_declared or training.cohort.has_visits):
            reasons.append(
                f"the table lacks the patient identifier {quote_value(uncompared[0].name)} (give "
                "its column to --group)"
            )
        elif not overlap.is_conclusive:
            reasons.append(f"{name} has too many patients who are identical in every column")
        elif renumbered:
            warnings.append(
                f"{quote_value(table.path.name)} reuses the numbers in "
                f"{quote_value(renumbered[0].name)} of the training table of {version}. Rows with "
                "the same number are uncorrelated, so they were treated as different patients."
            )
        else:
            warnings.append(
                f"{quote_value(table.path.name)} shares no patient identifier with the training "
                f"table of {version}, so patients were compared by their values alone."
            )

    problems = [
        f"training patients of {version} cannot be ruled out, because {reason}"
        for reason in reasons
    ]
    overlap_count = count_overlapping_rows(match_mask, excess_count)
    if not overlap_count:
        return Independence(0, external.cohort.rows[match_mask].tolist(), problems, warnings)
    qualifier = "" if overlap_count == match_mask.sum() else "about "
    overlap_problem = (
        f"{version} was trained on {qualifier}{format_count(overlap_count, 'row')} of "
        f"{table.path.name}, or on other rows of the same patients"
    )
    return Independence(overlap_count, problems=[overlap_problem, *problems])


def format_problems(problems: list[str]) -> str:
    """Return the `problems` of an `Independence` as one sentence, without its full stop."""
    text = "; ".join(problems)
    return text[:1].upper() + text[1:]


def format_table_options(version: Version, table: ExternalTable, sha256: str) -> str:
    """Return the `TABLE_OPTIONS_TAG` of `version` after it is recalibrated on `table`."""
    options = {
        "read_settings": table.read_settings.model_dump(exclude_defaults=True),
        "group": table.group,
        "renames": dict(table.renames),
    }
    return json.dumps(json.loads(version.tags.get(TABLE_OPTIONS_TAG, "{}")) | {sha256: options})


def find_original_content(path: Path, sha256: str) -> bytes | None:
    """Return the lines at the start of the file `path` whose hash is `sha256`, if there are any.

    This recovers a text table to which rows were appended.
    """
    try:
        content = path.read_bytes()
    except OSError:
        return None
    prefix_hash = hashlib.sha256()
    prefix_length = 0
    for line in BytesIO(content):
        text = line.rstrip(b"\r\n")
        for part in (text, line[len(text) :]):  # the original may have lacked its last line end
            prefix_hash.update(part)
            prefix_length += len(part)
            if prefix_hash.hexdigest() == sha256:
                return content[:prefix_length]
    return None


def _read_training_cohort(
    version: Version,
    sha256: str,
    study_settings: TableSettings | None,
    external: ExternalTable,
    extra_columns: Collection[str] = (),
) -> ExternalCohort | None:
    """Return the training table of `version` that has `sha256`, or None if it is unavailable."""
    path = find_project_root() / version.training_tables[sha256]
    with open_training_table(version, sha256) as found_path:
        content = found_path.read_bytes() if found_path else None
    for extended_path in (path, external.path):
        content = content or find_original_content(extended_path, sha256)
    if content is None:
        return None
    if options := json.loads(version.tags.get(TABLE_OPTIONS_TAG, "{}")).get(sha256):
        read_settings = ReadSettings.parse(options["read_settings"])
        candidates = [ExternalTable(path, read_settings, options["group"], options["renames"])]
    else:
        # An earlier release did not record how a recalibration table was read.
        candidates = [ExternalTable(path, external.read_settings)]
        if study_settings:
            field_names = set(ReadSettings.model_fields) - {"types", "drop"}
            read_settings = ReadSettings(**study_settings.model_dump(include=field_names))
            candidates.insert(0, ExternalTable(path, read_settings))
    for candidate in candidates:
        with suppress(RiskflockError):
            return read_external_cohort(
                candidate, version.model, study_settings, extra_columns, content
            )
    return None
