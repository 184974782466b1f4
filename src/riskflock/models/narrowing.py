"""Removal of the inputs that a model's leading selection discards from its document."""

from dataclasses import replace

from riskflock.exporters.specs import build_spec
from riskflock.inference.document import ModelDocument
from riskflock.inference.operations import OperationSpec
from riskflock.inference.schema import AuxiliaryColumn


def narrow_document(document: ModelDocument) -> ModelDocument:
    """Return the equivalent of `document` whose inputs are only the predictors that it selects."""
    inputs = document.inputs
    profiles = document.training["predictors"]
    indices, operations = _split_selection(document.operations, list(range(len(profiles))))
    filter_names = {row_filter.column for row_filter in inputs.filters}
    # A filter's column is still checked in the rows that have it.
    auxiliary_columns = [
        AuxiliaryColumn(
            predictor.name,
            predictor.unit,
            None if profile["low"] is None else (profile["low"], profile["high"]),
            predictor.level_codes,
            predictor.missing_codes,
            predictor.missing_ranges,
        )
        for index, (predictor, profile) in enumerate(zip(inputs.predictors, profiles, strict=True))
        if index not in indices and predictor.name in filter_names and predictor.type == "number"
    ]
    return replace(
        document,
        inputs=replace(
            inputs,
            predictors=[inputs.predictors[index] for index in indices],
            auxiliary_columns=[*inputs.auxiliary_columns, *auxiliary_columns],
        ),
        operations=operations,
        training=document.training | {"predictors": [profiles[index] for index in indices]},
    )


def _split_selection(
    operations: list[OperationSpec], indices: list[int]
) -> tuple[list[int], list[OperationSpec]]:
    """Return those of the input `indices` that `operations` use, and the operations on those."""
    first, *others = operations
    if first["type"] == "select":
        return _split_selection(others, [indices[index] for index in first["indices"]])
    if first["type"] != "mean":
        return indices, operations
    members = [_split_selection(branch, indices) for branch in first["branches"]]
    used_indices = sorted({index for member_indices, _ in members for index in member_indices})
    branches = [
        [build_spec("select", indices=list(map(used_indices.index, member_indices))), *branch]
        for member_indices, branch in members
    ]
    return used_indices, [first | {"branches": branches}, *others]
