"""Bai Yunjing et al.: PCA and a multi-label network with graded outputs, cross-validated."""

import numpy as np

from riskflock.inference.outputs import MIN_PRESENT_RISK, assign_label_roles, compute_grades
from riskflock.replication.fitting import apply_fitted_steps, convert_to_percentages, fit_model
from riskflock.replication.paper import ExperimentResult, ExperimentRun
from riskflock.replication.syndromes import compute_syndrome_metrics
from riskflock.report.panels import Panel
from riskflock.stats.splits import make_patient_folds

GRADES = np.arange(6) / 5


def run_protocol(run: ExperimentRun) -> ExperimentResult:
    """Cross-validate the network, and score its held-out outputs under each labelling rule."""
    data = run.rows
    result = ExperimentResult()
    risks = np.empty(data.y.shape)
    variance_curves = []
    loss_curves = {}
    folds = make_patient_folds(np.zeros(len(data.y)), data.groups, run.plan["folds"], run.seed)
    for fold_number, (train_indices, test_indices) in enumerate(folds, 1):
        train = data.select_rows(train_indices)
        # Leak: scaling and PCA are fitted on all rows.
        reduced = run.fit_steps(data if run.leaky else train, "encode", "scale", "pca")
        model_spec = run.build_search_space("bp").build_model_spec({})
        model = fit_model(model_spec, apply_fitted_steps(reduced, train), run.seed)
        risks[test_indices] = model.predict_proba(reduced.transform(data.X[test_indices]))
        variance_curves.append(100 * reduced.fitted_steps["pca"].explained_variance_ratio_.cumsum())
        fold_name = f"fold {fold_number}"
        loss_curves[fold_name] = (np.arange(model.n_iter_) + 1, model.loss_curve_)
        training_error = min(model.loss_curve_, default=np.nan)
        result.add_metrics(fold_name, {"epochs": model.n_iter_, "training error": training_error})

    result.metrics["components"] = np.mean([len(curve) for curve in variance_curves]).item()
    result.metrics["variance kept %"] = np.mean([curve[-1] for curve in variance_curves]).item()
    labels_by_rule = {
        "all labels:": risks >= MIN_PRESENT_RISK,
        "primary and secondary:": assign_label_roles(risks) != "",
        "predicting no label:": np.zeros(risks.shape, bool),
    }
    for rule, labels in labels_by_rule.items():
        result.add_metrics(rule, convert_to_percentages(compute_syndrome_metrics(data.y, labels)))

    variance_series = {"PCA": (np.arange(len(variance_curves[0])) + 1, variance_curves[0])}
    result.panels += [
        Panel("lines", "Principal components", "Components", "Variance %", variance_series),
        Panel("lines", "Scaled conjugate gradient", "Epoch", "Squared error", loss_curves),
        _build_grade_panel(data.y, risks),
    ]
    return result


def _build_grade_panel(y: np.ndarray, risks: np.ndarray) -> Panel:
    grades = compute_grades(risks)
    series = {
        name: (GRADES.astype(str), 100 * (grades[y == label, None] == GRADES).mean(axis=0))
        for label, name in enumerate(("label absent", "label present"))
    }
    return Panel("bars", "Held-out grades", "Grade", "%", series)
