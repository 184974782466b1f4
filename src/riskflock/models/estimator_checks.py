"""The checks of a user's estimator that precede a study's training."""

import hashlib
import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import cloudpickle
import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier, is_regressor

from riskflock.cohort.cohort import Cohort
from riskflock.errors import RiskflockError, get_first_line
from riskflock.models.base import Range
from riskflock.models.estimator_code import hash_estimator_code
from riskflock.models.estimator_objects import find_changed_parameters
from riskflock.models.user_estimators import UserSearchSpace
from riskflock.outcomes import Outcome

SMOKE_TEST_ROWS = 200


def check_user_estimator(space: UserSearchSpace, cohort: Cohort) -> None:
    """Raise `RiskflockError` if the class or an argument of `space` is invalid.

    `cohort` holds the training rows of one fold.
    """
    space = space.adapt_to_cohort(cohort)
    try:
        for values in _iter_extreme_values(space):
            estimator = space.build_model_spec(values).instantiate_estimator()
            _check_estimator_type(estimator, cohort.schema.outcome)
            _check_parameter_constraints(estimator)
            clone(estimator)  # which checks that the constructor only stores its arguments
        _check_argument_combination(space, cohort)
    except RiskflockError:
        raise
    except Exception as error:  # the user's code can raise any type
        raise RiskflockError(f"{type(error).__name__}: {get_first_line(error)}") from error


def hash_user_estimator(space: UserSearchSpace) -> str:
    """Return a hash of what determines the estimator's results, apart from its settings."""
    estimator = space.build_model_spec(space.get_default_values()).instantiate_estimator()
    digest = hashlib.sha256(hash_estimator_code(estimator).encode())
    if space.prototype is not None:
        # cloudpickle serialises the code of a class that a notebook or a script defines.
        digest.update(cloudpickle.dumps(space.prototype))
    return digest.hexdigest()


def _iter_extreme_values(space: UserSearchSpace) -> Iterator[dict[str, Any]]:
    """Yield the default values, and then those with each choice and each range's bounds."""
    default_values = space.get_default_values()
    yield default_values
    for name, options in space.searched.items():
        if isinstance(options, Range):
            number_type = int if space.is_integer(name) else float
            options = [number_type(options.low), number_type(options.high)]
        for value in options:
            yield default_values | {name: value}


def _check_estimator_type(estimator: BaseEstimator, outcome: Outcome) -> None:
    if outcome.is_classification:
        requirement = "a classifier with predict_proba or decision_function"
        has_scores = hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")
        is_suitable = is_classifier(estimator) and has_scores
        mixin_name = "ClassifierMixin"
    else:
        requirement = "a regressor"
        is_suitable = is_regressor(estimator) and hasattr(estimator, "predict")
        mixin_name = "RegressorMixin"
    if not is_suitable:
        raise RiskflockError(
            f"a {outcome.type_name} outcome requires {requirement}, but "
            f"{type(estimator).__name__} is not one. (A custom class must list {mixin_name} "
            "before BaseEstimator.)"
        )


def _check_parameter_constraints(estimator: BaseEstimator) -> None:
    """Check the constraints that scikit-learn's estimators otherwise check only in `fit`."""
    for part in (estimator, *estimator.get_params().values()):
        if isinstance(part, BaseEstimator) and hasattr(part, "_parameter_constraints"):
            try:
                part._validate_params()
            except ValueError as error:
                raise RiskflockError(get_first_line(error)) from None


def _check_argument_combination(space: UserSearchSpace, cohort: Cohort) -> None:
    """Raise if the estimator cannot be fitted with the user's arguments.

    Only `fit` detects incompatible arguments. The fitted estimators are discarded. A class that
    also fails without arguments is left to fail in the study, like a built-in model.
    """
    has_own_arguments = space.prototype is not None and find_changed_parameters(space.prototype)
    if not (space.fixed or space.searched or has_own_arguments):
        return
    row_indices = np.random.default_rng(0).permutation(len(cohort.y))[:SMOKE_TEST_ROWS]
    if _try_fit(space, cohort.select_rows(np.sort(row_indices))) is None:
        return
    error = _try_fit(space, cohort)  # the sample may have been too small for the arguments
    if error is None:
        return
    if has_own_arguments or _try_fit(replace(space, fixed={}, searched={}), cohort) is None:
        arguments = space.fixed | space.get_default_values()
        subject = f"with the arguments {arguments}" if arguments else space.object_description
        raise RiskflockError(f"fitting {subject} raises {error}")


def _try_fit(space: UserSearchSpace, cohort: Cohort) -> str | None:
    """Fit the default values on `cohort`, and return the error if there is one."""
    try:
        with warnings.catch_warnings(action="ignore"):
            data = space.fit_preprocessing(cohort, 0)
            spec = space.build_model_spec(space.get_default_values())
            spec.fit(data.X, data.y, data.groups, data.outcome_type, 0)
    except Exception as error:  # the user's code can raise any type
        return f"{type(error).__name__}: {get_first_line(error)}"
    return None
