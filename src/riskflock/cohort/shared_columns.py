"""The columns beyond a model's inputs by which two cohorts' patients can be compared.

In the few columns of a model that selected its predictors, different patients are often equal.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from riskflock.cohort.cohort import Cohort
from riskflock.cohort.external import ExternalCohort
from riskflock.cohort.settings import TableSettings
from riskflock.inference.text import format_cell, normalize_text


def list_unselected_names(external: ExternalCohort, study: TableSettings | None) -> list[str]:
    """Return the table's columns that may be predictors of the study, but are not inputs."""
    if study is None:
        return []
    schema = external.cohort.schema
    excluded_names = [
        *schema.inputs.predictor_names,
        *schema.outcome.columns,
        *(column.name for column in external.identifiers),
        *study.drop,
        *study.reference_scores,
        *study.reference_risks,
        *filter(None, (study.group, study.site, study.time)),
    ]
    keys = set(map(normalize_text, study.predictors or external.column_names))
    keys -= set(map(normalize_text, excluded_names))
    return [name for name in external.column_names if normalize_text(name) in keys]


def add_shared_columns(
    first: ExternalCohort, second: ExternalCohort, names: Collection[str]
) -> tuple[Cohort, Cohort]:
    """Return both cohorts with further columns in `X`, which their schemas do not describe.

    They are those of `names` that both frames have, with varying values of the same type.
    """
    columns = list(_iter_shared_columns(first, second, names))
    matrix = np.column_stack([np.vstack([first.cohort.X, second.cohort.X]), *columns])
    first_X, second_X = np.split(matrix, [len(first.cohort.X)])
    return replace(first.cohort, X=first_X), replace(second.cohort, X=second_X)


def _iter_shared_columns(
    first: ExternalCohort, second: ExternalCohort, names: Collection[str]
) -> Iterator[np.ndarray]:
    """Yield the numbers or codes of each shared column, for the rows of `first` and `second`."""
    first_names = {normalize_text(name): name for name in first.table.types}
    second_names = {normalize_text(name): name for name in second.table.types}
    for key in map(normalize_text, names):
        if key not in first_names or key not in second_names:
            continue
        if first.roles.get(first_names[key]) in ("identifier", "metadata"):
            continue
        column_type = first.table.types[first_names[key]]
        parts = [first.frame[first_names[key]], second.frame[second_names[key]]]
        is_same_type = column_type == second.table.types[second_names[key]]
        if not is_same_type or any(part.nunique(dropna=False) < 2 for part in parts):
            continue
        if column_type == "number":
            yield np.concatenate(parts)
        elif column_type == "category":
            cells = pd.concat([part.astype(object) for part in parts])
            texts = cells.map(lambda cell: normalize_text(format_cell(cell)), na_action="ignore")
            codes = pd.factorize(texts, sort=True)[0]
            yield np.where(codes < 0, np.nan, codes)
