"""The operations of fitted trees: those of `models.trees`, and scikit-learn's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from riskflock.exporters.specs import build_spec
from riskflock.inference.operations import OperationSpec


def export_tree_ensemble(model: Any) -> list[OperationSpec]:
    """Return the outputs of `model`, a `TreeEnsemble`."""
    branches = []
    for group in model.tree_groups_:
        trees = [
            _build_tree(
                leaf_mask=tree.features < 0,
                features=tree.features,
                thresholds=tree.thresholds,
                children=np.column_stack([tree.left_children, tree.left_children + 1]),
                values=tree.values,
            )
            for tree in group
        ]
        branches.append([build_spec("trees", trees=trees, single_precision=False)])
    sums = branches[0] if len(branches) == 1 else [{"type": "concatenate", "branches": branches}]
    return [
        *sums,
        build_spec("rescale", factor=1, offset=model.offsets_),
        build_spec("link", function=model.link_),
    ]


def export_forest(model: Any) -> list[OperationSpec]:
    """Return the mean of the trees of `model`, a forest or a single tree.

    The outputs are the prediction, the risk of each class, or the risk of each label.
    """
    trees = []
    for estimator in getattr(model, "estimators_", [model]):
        state = estimator.tree_.__getstate__()
        nodes = state["nodes"]
        trees.append(
            _build_tree(
                leaf_mask=nodes["left_child"] < 0,
                features=nodes["feature"],
                thresholds=nodes["threshold"],
                children=np.column_stack([nodes["left_child"], nodes["right_child"]]),
                values=_select_node_outputs(state["values"], model),
            )
        )
    return [
        build_spec("trees", trees=trees, single_precision=True),
        build_spec("standardize", center=0, scale=[len(trees)]),
    ]


def _select_node_outputs(values: np.ndarray, model: Any) -> np.ndarray:
    """Map `values`, shape (n_nodes, n_outputs, max_classes), to (n_nodes, n_scores)."""
    if model.n_outputs_ == 1:
        return values[:, 0]
    label_risks = [
        values[:, label, : len(classes)] @ (classes == 1)
        for label, classes in enumerate(model.classes_)
    ]
    return np.column_stack(label_risks)


def export_boosting(model: Any) -> list[OperationSpec]:
    """Return the raw scores of a histogram gradient boosting `model`, one for each tree series."""
    branches = [
        [build_spec("trees", trees=_build_boosted_trees(predictors), single_precision=False)]
        for predictors in zip(*model._predictors, strict=True)
    ]
    return [
        build_spec("concatenate", branches=branches),
        build_spec("rescale", factor=1, offset=model._baseline_prediction.ravel()),
    ]


def _build_boosted_trees(predictors: Sequence[Any]) -> list[dict[str, np.ndarray]]:
    return [
        _build_tree(
            leaf_mask=nodes["is_leaf"].astype(bool),
            features=nodes["feature_idx"],
            thresholds=nodes["num_threshold"],
            children=np.column_stack([nodes["left"], nodes["right"]]),
            values=nodes["value"][:, None],
        )
        for nodes in (predictor.nodes for predictor in predictors)
    ]


def _build_tree(
    leaf_mask: np.ndarray,
    features: np.ndarray,
    thresholds: np.ndarray,
    children: np.ndarray,
    values: np.ndarray,
) -> dict[str, np.ndarray]:
    """Convert arrays with one entry for each node to a tree of the `trees` operation."""
    split_mask = ~leaf_mask
    references = np.where(leaf_mask, -leaf_mask.cumsum(), split_mask.cumsum() - 1)
    return {
        "features": features[split_mask],
        "thresholds": thresholds[split_mask],
        "children": references[children[split_mask]],
        "values": values[leaf_mask],
    }
