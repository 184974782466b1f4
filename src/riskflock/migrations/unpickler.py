"""Reads a format 1 pipeline.pkl as data, without importing or calling anything that it names.

NumPy's arrays are rebuilt. Every other allowed name becomes an inert `AttributeHolder` class.
"""

import pickle
from pathlib import Path
from typing import Any, Self

import numpy as np

from riskflock.errors import RiskflockError

# Every other name in the pipelines of release 0.2.0, by module.
HOLDER_NAMES = {
    "builtins": "slice",
    "numpy": "ndarray",
    "numpy.random._pcg64": "PCG64",
    "numpy.random._pickle": "__bit_generator_ctor __generator_ctor",
    "numpy.random.bit_generator": "SeedSequence __pyx_unpickle_SeedSequence",
    "pandas": "DataFrame Index MultiIndex RangeIndex Series",
    "pandas._libs.internals": "_unpickle_block",
    "pandas.core.indexes.base": "_new_Index",
    "pandas.core.internals.managers": "BlockManager SingleBlockManager",
    "riskflock.estimators.classifier": "BPClassifier",
    "riskflock.estimators.mixed": "MixedModel",
    "riskflock.estimators.regressor": "BPRegressor",
    "riskflock.estimators.scaling": "Scaling",
    "riskflock.network.architecture": "Network",
    "riskflock.network.heads": "Bernoulli Softmax Squared",
    "riskflock.preprocessing.encoding": "TableEncoder",
    "riskflock.preprocessing.imputers": "BPImputer GroupMeanImputer",
    "riskflock.preprocessing.sampling": "PriorCorrected",
    "riskflock.preprocessing.selection": (
        "CollinearityScreen ForestScreen LassoScreen RecursiveElimination UnivariateScreen"
    ),
    "riskflock.stats.lasso": "LassoPath",
    "riskflock.swarm.genetic": "GA",
    "riskflock.swarm.lion": "ILSO LSO",
    "riskflock.swarm.particle": "PSO",
    "riskflock.swarm.sparrow": "SSA",
    "riskflock.swarm.whale": "WOA",
    "sklearn._loss._loss": (
        "CyHalfBinomialLoss CyHalfMultinomialLoss CyHalfSquaredError "
        "__pyx_unpickle_CyHalfMultinomialLoss"
    ),
    "sklearn._loss.link": "IdentityLink Interval LogitLink MultinomialLogit",
    "sklearn._loss.loss": "HalfBinomialLoss HalfMultinomialLoss HalfSquaredError",
    "sklearn.decomposition._pca": "PCA",
    "sklearn.ensemble._forest": "RandomForestClassifier RandomForestRegressor",
    "sklearn.ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "sklearn.ensemble._hist_gradient_boosting.gradient_boosting": (
        "HistGradientBoostingClassifier HistGradientBoostingRegressor"
    ),
    "sklearn.ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "sklearn.linear_model._logistic": "LogisticRegression",
    "sklearn.linear_model._ridge": "Ridge",
    "sklearn.multiclass": "OneVsRestClassifier _ConstantPredictor",
    "sklearn.naive_bayes": "GaussianNB",
    "sklearn.pipeline": "Pipeline",
    "sklearn.preprocessing._data": "MinMaxScaler StandardScaler",
    "sklearn.preprocessing._label": "LabelBinarizer LabelEncoder",
    "sklearn.tree._classes": "DecisionTreeClassifier DecisionTreeRegressor",
    "sklearn.tree._tree": "Tree",
}
# By class, the current name of each attribute that the exporters read and that has been renamed.
RENAMED_ATTRIBUTES = {"Scaling": {"centre": "center", "spread": "scale"}}


class AttributeHolder:
    """Records the `arguments` and the state with which a pickle would have built an object."""

    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        holder = super().__new__(cls)
        holder.arguments = arguments
        return holder

    def __setstate__(self, state: Any) -> None:
        attributes = state if isinstance(state, dict) else {"state": state}
        new_names = RENAMED_ATTRIBUTES.get(type(self).__name__, {})
        vars(self).update({new_names.get(name, name): value for name, value in attributes.items()})


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each result is a new object, because a pickle can set attributes on what it is given.
        match module, name:
            case "numpy", "dtype":
                return lambda code, align, copy: np.dtype(code, align, copy=True)
            case "numpy._core.numeric", "_frombuffer":
                return lambda *arguments: _build_array(*arguments)
            case "numpy._core.multiarray", "scalar":
                return lambda dtype, content: np.frombuffer(content, dtype)[0]
            case "numpy._core.multiarray", "_reconstruct":
                return lambda *_: np.empty(0)
        if name not in HOLDER_NAMES.get(module, "").split():
            raise pickle.UnpicklingError(f"it names {module}.{name}")
        return type(name, (AttributeHolder,), {})


def _build_array(
    content: bytes, dtype: np.dtype, shape: tuple[int, ...], order: Any, axis_order: Any = None
) -> np.ndarray:
    """Take the arguments of NumPy's `_frombuffer`. With `axis_order`, `order` is "K"."""
    values = np.frombuffer(content, dtype)
    if axis_order is None:
        return values.reshape(shape, order=order)
    return values.reshape(shape).transpose(axis_order)


def read_pipeline_steps(path: Path) -> list[Any]:
    """Return holders for the steps of the pipeline at `path`, with the attributes of today's."""
    try:
        with path.open("rb") as file:
            pipeline = _RestrictedUnpickler(file).load()
    except (pickle.UnpicklingError, EOFError) as error:
        raise RiskflockError(f"{path} is damaged or is not a riskflock model: {error}.") from None
    steps = [step for _, step in pipeline.steps]
    for step in steps:
        if type(step).__name__ == "GroupMeanImputer":
            _convert_group_means(step)
    return steps


def _convert_group_means(imputer: Any) -> None:
    """Replace the DataFrame `means_` and the Series `overall_` by arrays."""
    blocks, (_, group_index) = imputer.means_._mgr.arguments
    index_state = group_index.arguments[1]
    if "levels" in index_state:
        key_columns = [
            level.arguments[1]["data"][codes]
            for level, codes in zip(index_state["levels"], index_state["codes"], strict=True)
        ]
    else:
        key_columns = [index_state["data"]]
    imputer.group_keys_ = np.column_stack(key_columns)

    (overall_means,) = imputer.overall_._mgr.state[1]
    means = np.full((len(imputer.group_keys_) + 1, len(overall_means)), np.nan)
    for block in blocks:
        values, placement, _ = block.arguments
        columns = placement if isinstance(placement, np.ndarray) else slice(*placement.arguments)
        means[:-1, columns] = values.T
    imputer.group_means_ = np.where(np.isnan(means), overall_means, means)
