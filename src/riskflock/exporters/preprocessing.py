"""Exporters of preprocessing steps. Each reproduces its step's `transform`."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from riskflock.exporters.estimators import REGRESSORS
from riskflock.exporters.networks import export_scaling
from riskflock.exporters.specs import ExporterRegistry, build_spec
from riskflock.inference.operations import OperationSpec

STEPS = ExporterRegistry()


def export_steps(steps: Iterable[Any]) -> list[OperationSpec]:
    """Return the operations that reproduce the fitted transformers `steps`, applied in order."""
    return [spec for step in steps for spec in STEPS.export(step)]


@STEPS.register("TableEncoder")
def _export_encoder(encoder: Any) -> list[OperationSpec]:
    categories = [
        {
            "index": index,
            "codes": codes,
            "proportions": proportions,
            "dropped_count": int(encoder.reference or len(codes) == 2),
        }
        for index, (codes, proportions) in encoder.levels_.items()
    ]
    spec = build_spec(
        "encode",
        number_indices=encoder.numbers_.astype(int),
        medians=encoder.medians_,
        categories=categories,
        indicator_indices=encoder.flagged_,
    )
    return [spec]


@STEPS.register(
    "UnivariateScreen", "LassoScreen", "ForestScreen", "CollinearityScreen", "RecursiveElimination"
)
def export_screen(screen: Any) -> list[OperationSpec]:
    """Return the operation of any fitted subclass of `Screen`."""
    return [build_spec("select", indices=np.flatnonzero(screen.support_))]


@STEPS.register("StandardScaler")
def _export_standard_scaler(scaler: Any) -> list[OperationSpec]:
    return [build_spec("standardize", center=scaler.mean_, scale=scaler.scale_)]


@STEPS.register("MinMaxScaler")
def export_min_max_scaler(scaler: Any) -> list[OperationSpec]:
    """Return the operation of a fitted `MinMaxScaler`, or of a subclass."""
    return [build_spec("rescale", factor=scaler.scale_, offset=scaler.min_)]


@STEPS.register("PCA")
def _export_pca(pca: Any) -> list[OperationSpec]:
    biases = -(pca.mean_[None] @ pca.components_.T)[0]
    return [build_spec("affine", weights=pca.components_, biases=biases)]


@STEPS.register("GroupMeanImputer")
def export_group_mean_imputer(imputer: Any) -> list[OperationSpec]:
    """Return the operation of a fitted `GroupMeanImputer`, which its `transform` also runs."""
    means = np.array(imputer.group_means_)
    means[:, list(imputer.categories)] = np.nan
    spec = build_spec(
        "impute_group_means",
        key_indices=imputer.by,
        key_cuts=[(imputer.cuts or {}).get(index) for index in imputer.by],
        keys=imputer.group_keys_[:, : len(imputer.by)],
        means=means,
    )
    return [spec]


@STEPS.register("BPImputer")
def _export_bp_imputer(imputer: Any) -> list[OperationSpec]:
    columns = []
    for index, (codes, value_range, intercepts, slopes, network) in imputer.models_.items():
        operations = [build_spec("affine", weights=slopes.T, biases=intercepts)]
        if network is not None:
            operations = [build_spec("sum", branches=[operations, REGRESSORS.export(network)])]
        if codes is None:
            operations.append(build_spec("clip", low=value_range[0], high=value_range[1]))
        columns.append(
            {
                "index": index,
                "excluded_features": np.flatnonzero(imputer.encoder_.sources_ == index),
                "operations": operations,
                "codes": codes,
            }
        )
    encoding = [*_export_encoder(imputer.encoder_), *export_scaling(imputer.scaling_)]
    return [build_spec("impute_predictions", encoding=encoding, columns=columns)]
