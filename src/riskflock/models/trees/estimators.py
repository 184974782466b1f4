"""scikit-learn estimators for the random forest and for gradient boosting."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy.special import expit, softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags

from riskflock.estimators.classifier import select_labels
from riskflock.inference.outputs import LinkName, invert_link
lazy from riskflock.models.trees import kernel

MAX_BINS = 255  # a bin's index is one byte
MAX_SEED = 2**32
# A forest's risk is mixed with the prevalence, because unanimous trees would give a risk of 0 or 1.
PREVALENCE_WEIGHT = 0.002
# On a small table, boosting draws enough rows for this many leaves, so that a tree can split.
MIN_DRAWN_LEAVES = 3


class Tree(NamedTuple):
    """One tree's arrays, as `kernel` describes them."""

    features: np.ndarray
    thresholds: np.ndarray
    left_children: np.ndarray
    values: np.ndarray


def bin_features(X: np.ndarray, max_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the bins of `X`, shape (n_features, n_rows), and each feature's cut points."""
    columns = np.ascontiguousarray(X.T)
    cuts = kernel.compute_cuts(np.sort(columns), max_bins)
    bins = np.empty(columns.shape, np.uint8)
    for feature, column in enumerate(columns):
        bins[feature] = cuts[feature].searchsorted(column)
    return bins, cuts


def apply_link(link: LinkName, scores: np.ndarray) -> np.ndarray:
    """Return the predictions for `scores` on the linear scale, shape (n_rows, n_outputs)."""
    if link == "logistic":
        return expit(scores)
    if link == "softmax":
        return softmax(scores, axis=1)
    return scores


class TreeEnsemble(BaseEstimator):
    """A sum of trees. The features must be finite.

    Attributes
    ----------
    tree_groups_ : lists of trees. Each list gives the next columns of the scores.
    offsets_ : added to the sums of the trees, shape (n_outputs,).
    link_ : the function from the scores to the predictions.
    """

    tree_groups_: list[list[Tree]]
    offsets_: np.ndarray
    link_: LinkName

    def fit_trees(self, X: np.ndarray, targets: np.ndarray, link: LinkName) -> None:
        """Fit `targets`, shape (n_rows, n_outputs), whose canonical link function is `link`."""
        raise NotImplementedError

    def predict_outputs(self, X: np.ndarray) -> np.ndarray:
        """Return the estimate of each target, shape (n_rows, n_outputs)."""
        X = _convert_features(X, self.n_features_in_)
        scores = np.tile(self.offsets_, (len(X), 1))
        for first_output, trees in enumerate(self.tree_groups_):
            for tree in trees:
                kernel.add_leaf_values(scores, first_output, X, *tree)
        return apply_link(self.link_, scores)


@dataclass(repr=False, eq=False)
class Forest(TreeEnsemble):
    """Breiman's random forest. The parameters have the meanings of scikit-learn's."""

    n_estimators: int
    min_samples_leaf: int
    max_features: float
    max_samples: int | None
    random_state: int

    def fit_trees(self, X: np.ndarray, targets: np.ndarray, link: LinkName) -> None:
        """Grow each tree on a bootstrap sample, with one value in a leaf for each target."""
        rng = np.random.default_rng(self.random_state)
        row_count, feature_count = X.shape
        bins, cuts = bin_features(X, MAX_BINS)
        self.link_ = "identity"
        self.offsets_ = targets.mean(axis=0)
        residuals = targets - self.offsets_
        shrinkage = 1.0 if link == "identity" else 1 - PREVALENCE_WEIGHT
        hessians = np.ones(row_count)
        trees = []
        for seed in rng.integers(MAX_SEED, size=self.n_estimators).tolist():
            drawn_rows = rng.integers(row_count, size=self.max_samples or row_count)
            weights = np.bincount(drawn_rows, minlength=row_count).astype(float)
            arrays = kernel.grow_tree(
                bins,
                cuts,
                weights,
                residuals,
                hessians,
                row_count,  # no depth limit
                self.min_samples_leaf,
                max(1, int(self.max_features * feature_count)),
                0.0,
                seed,
            )
            tree = Tree(*arrays)
            tree.values[:] *= shrinkage / self.n_estimators
            trees.append(tree)
        self.tree_groups_ = [trees]


@dataclass(repr=False, eq=False)
class Boosting(TreeEnsemble):
    """Stochastic gradient boosting with Newton steps (Friedman 2002; Chen and Guestrin 2016).

    `subsample` is the probability that an iteration draws a row. The other parameters have the
    meanings of those of scikit-learn's histogram gradient boosting.
    """

    learning_rate: float
    max_iter: int
    max_depth: int
    min_samples_leaf: int
    l2_regularization: float
    subsample: float
    max_features: float
    max_bins: int
    random_state: int

    def fit_trees(self, X: np.ndarray, targets: np.ndarray, link: LinkName) -> None:
        """Grow one tree for each target in each iteration."""
        rng = np.random.default_rng(self.random_state)
        row_count, feature_count = X.shape
        bins, cuts = bin_features(X, self.max_bins)
        self.link_ = link
        self.offsets_ = invert_link(link, targets.mean(axis=0))
        self.tree_groups_ = [[] for _ in self.offsets_]
        scores = np.tile(self.offsets_, (row_count, 1))
        hessians = np.ones(scores.shape)
        subsample = max(self.subsample, MIN_DRAWN_LEAVES * self.min_samples_leaf / row_count)
        split_feature_count = math.ceil(self.max_features * feature_count)
        for seeds in rng.integers(MAX_SEED, size=(self.max_iter, targets.shape[1])).tolist():
            weights = np.where(rng.random(row_count) < subsample, 1.0, 0.0)
            predictions = apply_link(link, scores)
            residuals = targets - predictions
            if link != "identity":
                hessians = predictions * (1 - predictions)
            for output, seed in enumerate(seeds):
                arrays = kernel.grow_tree(
                    bins,
                    cuts,
                    weights,
                    np.ascontiguousarray(residuals[:, output : output + 1]),
                    np.ascontiguousarray(hessians[:, output]),
                    self.max_depth,
                    self.min_samples_leaf,
                    split_feature_count,
                    float(self.l2_regularization),
                    seed,
                )
                tree = Tree(*arrays)
                tree.values[:] *= self.learning_rate
                kernel.add_leaf_values(scores, output, X, *tree)
                self.tree_groups_[output].append(tree)


class TreeClassifier(ClassifierMixin, TreeEnsemble):
    """Fits class labels, shape (n_rows,), or 0/1 indicators, shape (n_rows, n_labels)."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Fit one output for two classes, and otherwise one for each class or label."""
        self.n_features_in_ = X.shape[1]
        self.multilabel_ = y.ndim == 2
        link: LinkName = "logistic"
        if self.multilabel_:
            self.classes_ = np.arange(y.shape[1])
            targets = y
        else:
            self.classes_ = np.unique(y)
            targets = y[:, None] == self.classes_
            if len(self.classes_) == 2:
                targets = targets[:, 1:]
            else:
                link = "softmax"
        X = _convert_features(X, self.n_features_in_)
        self.fit_trees(X, np.ascontiguousarray(targets, float), link)
        return self

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Return the risk of each class or label."""
        risks = self.predict_outputs(X).clip(0, 1)  # a forest's sum has rounding errors
        if len(self.classes_) == 2 and not self.multilabel_:
            return np.hstack([1 - risks, risks])
        return risks

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return each row's most probable class or, if multi-label, indicators of risk >= 0.5."""
        return select_labels(self.predict_proba(X), self.classes_, self.multilabel_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class TreeRegressor(RegressorMixin, TreeEnsemble):
    """Fits a continuous outcome by least squares."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Self:
        """Fit `y`, shape (n_rows,)."""
        self.n_features_in_ = X.shape[1]
        X = _convert_features(X, self.n_features_in_)
        self.fit_trees(X, np.array(y, float).reshape(-1, 1), "identity")
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the predictions, shape (n_rows,)."""
        return self.predict_outputs(X)[:, 0]


class BinnedForestClassifier(Forest, TreeClassifier):
    """A random forest whose splits minimise the Gini impurity."""


class BinnedForestRegressor(Forest, TreeRegressor):
    """A random forest whose splits minimise the squared error."""


class BinnedBoostingClassifier(Boosting, TreeClassifier):
    """Gradient boosting of the log loss."""


class BinnedBoostingRegressor(Boosting, TreeRegressor):
    """Gradient boosting of the squared error."""


def _convert_features(X: np.ndarray, feature_count: int) -> np.ndarray:
    """Return `X` as a C-ordered float64 matrix. The kernel checks neither indices nor NaN."""
    X = np.require(X, float, ["C_CONTIGUOUS", "WRITEABLE"])
    if X.ndim != 2 or X.shape[1] != feature_count or not np.isfinite(X).all():
        raise ValueError(f"X must be a finite matrix with {feature_count} columns.")
    return X
