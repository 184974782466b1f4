"""Luo Chengmin and Wang Tao: a forest screen, then mixed models with and without a network."""

from math import ceil

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.metrics import root_mean_squared_error

from riskflock.errors import RiskflockError
from riskflock.estimators import MixedModel
from riskflock.preprocessing import TableEncoder
from riskflock.preprocessing.data import PreprocessedData
from riskflock.replication.fitting import apply_fitted_steps, split_patients
from riskflock.replication.paper import ExperimentResult, ExperimentRun
from riskflock.report.panels import Panel
from riskflock.stats.collinearity import compute_inflation_factors, find_correlated_pairs

QQ_PROBABILITIES = np.linspace(0.02, 0.98, 49)
# In standard deviations from the mean.
HISTOGRAM_EDGES = np.linspace(-4, 4, 17)


def run_protocol(run: ExperimentRun) -> ExperimentResult:
    """Select predictors, and compare a plain mixed model with one that uses a network."""
    if run.rows.groups is None:
        raise RiskflockError(
            "A mixed model requires several rows for each patient. Set table.group in the column "
            "mapping."
        )
    result = ExperimentResult()
    train, test = split_patients(run.rows, run.plan["test_fraction"], run.seed)
    if run.leaky:
        # Leak: the screen and the models are fitted on all rows.
        train = run.rows
    screened = run.fit_steps(
        train, "remove_outliers", "forest_screen", forest_screen={"trees": run.plan["trees"]}
    )
    result.metrics["outliers removed"] = len(train.y) - len(screened.y)
    train = screened.fit_transform_step("encode", TableEncoder(reference=True))
    test = apply_fitted_steps(train, test)
    _record_predictor_diagnostics(run, train, result)

    epoch_count = run.plan["epochs"]
    if run.plan["max_steps"]:
        epoch_count = min(epoch_count, ceil(run.plan["max_steps"] / len(train.y)))
    result.metrics["epochs allowed"] = epoch_count
    plain = MixedModel().fit(train.X, train.y, train.groups)
    hybrid = _fit_hybrid_model(run, train, epoch_count)

    _record_models({"plain": plain, "hybrid": hybrid}, test, result)
    result.metrics["AIC, hybrid - plain"] = hybrid.aic_ - plain.aic_
    mean_predictions = np.full(len(test.y), train.y.mean())
    result.metrics["RMSE of the training mean"] = root_mean_squared_error(test.y, mean_predictions)
    residuals = train.y - plain.predict(train.X)
    _record_normality_diagnostics({"response": train.y, "residuals": residuals}, result)
    return result


def _fit_hybrid_model(run: ExperimentRun, train: PreprocessedData, epoch_count: int) -> MixedModel:
    space = run.build_search_space(
        "bp", epochs=epoch_count, learning_rate=run.plan["learning_rate"]
    )
    network = space.build_model_spec({}).build_estimator(train.outcome_type, run.seed)
    if not run.leaky:
        return MixedModel(network).fit(train.X, train.y, train.groups)
    # Leak: the network's in-sample predictions replace the response.
    fitted_values = network.fit(train.X, train.y).predict(train.X)
    return MixedModel().fit(train.X, fitted_values, train.groups)


def _record_models(
    models: dict[str, MixedModel], test: PreprocessedData, result: ExperimentResult
) -> None:
    """Add each model's information criteria, test error and coefficients to `result`."""
    terms = [*test.get_feature_names(), "network"]
    columns = {}
    for name, model in models.items():
        metrics = {
            "AIC": model.aic_,
            "BIC": model.bic_,
            "-logLik": -model.log_likelihood_,
            "RMSE on test people": root_mean_squared_error(test.y, model.predict(test.X)),
        }
        result.add_metrics(name, metrics)
        result.metrics[f"{name} singular or unconverged"] = model.singular_ or not model.converged_
        # A model without a network covariate has one coefficient fewer than `terms`.
        coefficients = dict(zip(terms, model.coef_, strict=False))
        columns[name] = {"intercept": model.intercept_, **coefficients, **metrics}
    result.tables["mixed models"] = pd.DataFrame(columns).rename_axis("term").reset_index()


def _record_predictor_diagnostics(
    run: ExperimentRun, train: PreprocessedData, result: ExperimentResult
) -> None:
    """Add the selected predictors' collinearity, and all predictors' importance, to `result`."""
    terms = train.get_feature_names()
    inflation_factors = compute_inflation_factors(train.X)
    result.metrics["pairs with r of 0.8 or more"] = len(find_correlated_pairs(train.X))
    result.metrics["largest VIF"] = inflation_factors.max()
    result.tables["inflation"] = pd.DataFrame({"term": terms, "VIF": inflation_factors})

    screen = train.fitted_steps["forest_screen"]
    importances = pd.DataFrame(
        {
            "predictor": run.rows.names,
            "overall": screen.importances_,
            "local": screen.local_importances_,
        }
    )
    result.tables["importance"] = importances.sort_values("overall", ascending=False)
    importance_series = {
        label: (screen.importances_[mask], screen.local_importances_[mask])
        for label, mask in (("selected", screen.support_), ("dropped", ~screen.support_))
    }
    correlations = np.atleast_2d(np.corrcoef(train.X, rowvar=False))
    result.panels += [
        Panel("points", "Permutation importance", "Overall", "Local", importance_series),
        Panel("matrix", "Correlations", "", "", {"r": (terms, correlations)}),
    ]


def _record_normality_diagnostics(samples: dict[str, np.ndarray], result: ExperimentResult) -> None:
    """Add the skewness, histogram and QQ plot of each of `samples` to `result`."""
    normal_quantiles = stats.norm.ppf(QQ_PROBABILITIES)
    bin_labels = [f"{edge:g}" if edge.is_integer() else "" for edge in HISTOGRAM_EDGES[:-1]]
    histograms = {}
    quantile_series = {}
    for name, values in samples.items():
        z_scores = stats.zscore(values)
        result.metrics[f"skewness of the {name}"] = stats.skew(z_scores)
        clipped_scores = z_scores.clip(HISTOGRAM_EDGES[0], HISTOGRAM_EDGES[-1])
        counts = np.histogram(clipped_scores, HISTOGRAM_EDGES)[0]
        histograms[name] = (bin_labels, 100 * counts / len(z_scores))
        quantile_series[name] = (normal_quantiles, np.quantile(z_scores, QQ_PROBABILITIES))
    quantile_series["normal"] = (normal_quantiles, normal_quantiles)
    result.panels += [
        Panel("bars", "Histogram", "SDs from the mean, at each bar's lower edge", "%", histograms),
        Panel("lines", "QQ plot", "Normal", "Observed, in SDs", quantile_series),
    ]
