"""Exporters of estimators. They reproduce `predict` or, for a classifier, `predict_proba`."""

from typing import Any

import numpy as np

from riskflock.exporters.networks import export_network
from riskflock.exporters.specs import ExporterRegistry, build_spec
from riskflock.exporters.trees import export_boosting, export_forest, export_tree_ensemble
from riskflock.inference.operations import OperationSpec

CLASSIFIERS = ExporterRegistry()
REGRESSORS = ExporterRegistry()

_LOGISTIC = build_spec("link", function="logistic")
_SOFTMAX = build_spec("link", function="softmax")
_NORMALIZE = build_spec("link", function="normalize")
_ADD_NEGATIVE_CLASS = build_spec("affine", weights=[[-1], [1]], biases=[1, 0])
_SELECT_POSITIVE_CLASS = build_spec("select", indices=[1])


def export_estimator(estimator: Any, score_count: int) -> list[OperationSpec]:
    """Return the operations that compute the `score_count` scores of a fitted `estimator`.

    A classifier's single score is the risk of its second class.
    """
    if REGRESSORS.can_export(estimator):
        return REGRESSORS.export(estimator)
    operations = CLASSIFIERS.export(estimator)
    if score_count > 1:
        return operations
    if operations[-1] is _ADD_NEGATIVE_CLASS:
        return operations[:-1]
    return [*operations, _SELECT_POSITIVE_CLASS]


def _get_class_link(classifier: Any) -> list[OperationSpec]:
    """Return the operations from a linear score, or one for each class, to the classes' risks."""
    if len(classifier.classes_) == 2:
        return [_LOGISTIC, _ADD_NEGATIVE_CLASS]
    return [_SOFTMAX]


REGRESSORS.register("BinnedForestRegressor", "BinnedBoostingRegressor")(export_tree_ensemble)


@CLASSIFIERS.register("BinnedForestClassifier", "BinnedBoostingClassifier")
def _export_tree_classifier(classifier: Any) -> list[OperationSpec]:
    operations = [*export_tree_ensemble(classifier), build_spec("clip", low=0, high=1)]
    if len(classifier.classes_) == 2 and not classifier.multilabel_:
        operations.append(_ADD_NEGATIVE_CLASS)
    return operations


# scikit-learn's forests and boosting occur only in the models that format 1 stored.
CLASSIFIERS.register("DecisionTreeClassifier", "RandomForestClassifier")(export_forest)
REGRESSORS.register("DecisionTreeRegressor", "RandomForestRegressor")(export_forest)
REGRESSORS.register("HistGradientBoostingRegressor")(export_boosting)


@CLASSIFIERS.register("HistGradientBoostingClassifier")
def _export_boosting_classifier(classifier: Any) -> list[OperationSpec]:
    return [*export_boosting(classifier), *_get_class_link(classifier)]


@REGRESSORS.register("Ridge")
def _export_linear_model(model: Any) -> list[OperationSpec]:
    weights = np.atleast_2d(model.coef_)
    return [build_spec("affine", weights=weights, biases=np.atleast_1d(model.intercept_))]


@CLASSIFIERS.register("LogisticRegression")
def _export_logistic_regression(classifier: Any) -> list[OperationSpec]:
    return [*_export_linear_model(classifier), *_get_class_link(classifier)]


@CLASSIFIERS.register("GaussianNB")
def _export_naive_bayes(classifier: Any) -> list[OperationSpec]:
    densities = build_spec(
        "gaussian_classes",
        means=classifier.theta_,
        variances=classifier.var_,
        priors=classifier.class_prior_,
    )
    return [densities, _SOFTMAX]


@CLASSIFIERS.register("BPClassifier")
def _export_network_classifier(classifier: Any) -> list[OperationSpec]:
    clip = build_spec("clip", low=np.finfo(float).tiny, high=np.nextafter(1, 0))
    operations = [*export_network(classifier), clip]
    if classifier.multilabel_:
        return operations
    has_one_output = classifier.network_.sizes[-1] == 1
    return [*operations, _ADD_NEGATIVE_CLASS if has_one_output else _NORMALIZE]


@REGRESSORS.register("BPRegressor")
def _export_network_regressor(regressor: Any) -> list[OperationSpec]:
    scaling = regressor.outcome_scaling_
    rescale = build_spec("rescale", factor=scaling.scale, offset=scaling.center)
    return [*export_network(regressor), rescale]


@REGRESSORS.register("MixedModel")
def _export_mixed_model(model: Any) -> list[OperationSpec]:
    fixed_effects = _export_linear_model(model)
    if model.network is None:
        return fixed_effects
    covariates = build_spec("concatenate", branches=[[], REGRESSORS.export(model.network_)])
    return [covariates, *fixed_effects]


@CLASSIFIERS.register("PriorCorrected")
def _export_prior_correction(corrected: Any) -> list[OperationSpec]:
    rescale = build_spec("rescale", factor=corrected.priors, offset=0)
    return [*CLASSIFIERS.export(corrected.classifier), rescale, _NORMALIZE]


@CLASSIFIERS.register("OneVsRestClassifier")
def _export_label_classifiers(classifier: Any) -> list[OperationSpec]:
    branches = [export_estimator(estimator, 1) for estimator in classifier.estimators_]
    return [build_spec("concatenate", branches=branches)]


@CLASSIFIERS.register("_ConstantPredictor")
def _export_constant_label(predictor: Any) -> list[OperationSpec]:
    """Export the model of a label that does not vary in the training rows."""
    constant = build_spec("rescale", factor=0, offset=predictor.y_.astype(float))
    return [build_spec("select", indices=[0]), constant, _ADD_NEGATIVE_CLASS]
