"""Error rates of the audit, on simulated clean cohorts and on noise with repeated patients.

python benchmarks/audit.py [--seed N] [--clean 200] [--library 50] [--noise 50]
"""

import argparse
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score

from riskflock.study.check import CheckResult, check_table
from riskflock.study.settings import load_settings

type Marginal = Callable[[np.ndarray, np.random.Generator], np.ndarray]

# Each turns a standard normal column into one kind of clinical variable.
CONTINUOUS_MARGINALS: list[Marginal] = [
    lambda z, rng: z.round(rng.integers(1, 5)),
    lambda z, rng: (rng.uniform(60, 170) + rng.uniform(5, 14) * z).round(),
    lambda z, rng: (rng.uniform(25, 80) + rng.uniform(3, 6) * z).round(1),
    lambda z, rng: ((130 + 18 * z) / 5).round() * 5,
    lambda z, rng: np.exp(rng.uniform(0, 4) + rng.uniform(0.3, 1.3) * z).round(rng.integers(3)),
    lambda z, rng: order_like(z, rng.gamma(rng.uniform(0.7, 4), 10, len(z))).round(1),
    lambda z, rng: (18 + 72 * ndtr(z)).round(),
    lambda z, rng: ndtr(z).round(3),
    lambda z, rng: np.where(z < 0, 0, np.expm1(z) * 10).round(1),
    lambda z, rng: order_like(z, rng.standard_t(4, len(z))).round(2),
]
DISCRETE_MARGINALS: list[Marginal] = [
    lambda z, rng: (z > rng.uniform(-0.5, 1.6)).astype(float),
    lambda z, rng: np.digitize(z, np.sort(rng.normal(size=rng.integers(2, 5)))) + 1.0,
    lambda z, rng: order_like(z, rng.poisson(rng.uniform(0.5, 6), len(z))),
    lambda z, rng: order_like(z, rng.negative_binomial(2, rng.uniform(0.3, 0.7), len(z))),
]
MAX_CELLS = 200_000


def order_like(z: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return `values` in the rank order of `z`. Equal entries of `z` get equal values."""
    return np.sort(values)[np.searchsorted(np.sort(z), z)].astype(float)


def draw_latent_columns(row_count: int, column_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return standard normal columns that are independent, or share up to three factors."""
    factors = rng.normal(size=(row_count, rng.integers(1, 4)))
    loadings = rng.choice([0, 0.5, 0.8, 0.95]) * rng.uniform(0.6, 1, column_count)
    shared = factors[:, rng.integers(factors.shape[1], size=column_count)]
    return loadings * shared + np.sqrt(1 - loadings**2) * rng.normal(size=shared.shape)


def make_clean_cohort(rng: np.random.Generator) -> pd.DataFrame:
    """Return a table with one row for each patient, no errors, and the outcome `y`."""
    row_count = int(np.exp(rng.uniform(np.log(100), np.log(20_000))))
    column_count = min(int(np.exp(rng.uniform(np.log(3), np.log(300)))), MAX_CELLS // row_count)
    latent = draw_latent_columns(row_count, column_count, rng)
    discrete_fraction = rng.choice([0, 0.3, 0.7, 1])
    columns = {}
    for index, z in enumerate(latent.T):
        marginals = DISCRETE_MARGINALS if rng.random() < discrete_fraction else CONTINUOUS_MARGINALS
        columns[f"x{index}"] = marginals[rng.integers(len(marginals))](z, rng)
    frame = pd.DataFrame(columns)
    if rng.random() < 0.3:
        frame = frame.mask(rng.random(frame.shape) < rng.uniform(0, 0.3, column_count))

    weights = rng.normal(size=min(column_count, 5))
    score = latent[:, : len(weights)] @ weights
    score *= rng.uniform(0, 2) / score.std()
    extra_columns = {}
    if rng.random() < 0.3:  # derived columns
        height = (170 + 9 * rng.normal(size=row_count)).round()
        weight = (0.9 * height - 75 + 9 * rng.normal(size=row_count) + 3 * score).round()
        bmi = (weight / (height / 100) ** 2).round(rng.choice([1, 2, 6]))
        extra_columns |= {"height": height, "weight": weight, "bmi": bmi}
    if rng.random() < 0.3:  # a category with an effect of its own
        level_count = rng.integers(3, min(40, row_count // 12))
        levels = rng.integers(level_count, size=row_count)
        score += rng.normal(0, 0.5, level_count)[levels]
        extra_columns["ward"] = [f"ward {level}" for level in levels]
    noisy_score = score + rng.normal(size=row_count)
    outcomes = [
        (rng.random(row_count) < expit(score - rng.uniform(0, 1.5))).astype(int),
        (120 + 8 * noisy_score).round(),
        np.exp(3 + 0.5 * noisy_score).round(2),
        pd.qcut(noisy_score, 3, labels=["mild", "moderate", "severe"]),
    ]
    y = outcomes[rng.choice(len(outcomes), p=[0.6, 0.15, 0.15, 0.1])]
    frame = pd.concat([frame, pd.DataFrame({**extra_columns, "y": y})], axis=1)
    if rng.random() < 0.2:
        return frame.sort_values(rng.choice(["y", "x0"]))
    return frame


def make_library_cohort(rng: np.random.Generator) -> pd.DataFrame:
    """Return a clean table from scikit-learn's generators, with clusters and nonlinear effects."""
    row_count = int(np.exp(rng.uniform(np.log(100), np.log(3000))))
    column_count = int(rng.integers(6, 30))
    seed = int(rng.integers(2**31))
    generators = [
        lambda: datasets.make_classification(
            row_count, column_count, n_informative=4, random_state=seed
        ),
        lambda: datasets.make_friedman1(row_count, column_count, noise=1, random_state=seed),
        lambda: datasets.make_hastie_10_2(row_count, random_state=seed),
        lambda: datasets.make_moons(row_count, noise=0.3, random_state=seed),
    ]
    X, y = generators[rng.integers(len(generators))]()
    frame = pd.DataFrame((50 + 10 * X).round(rng.integers(3))).add_prefix("x")
    return frame.assign(y=y > 0 if len(np.unique(y)) == 2 else y)


def make_noise_cohort(rng: np.random.Generator) -> pd.DataFrame:
    """Return several rows for each patient, no identifier, and a random outcome for each."""
    patient_count = int(np.exp(rng.uniform(np.log(80), np.log(1000))))
    visit_counts = np.full(patient_count, rng.integers(2, 6))
    if rng.random() < 0.5:
        visit_counts = rng.geometric(rng.uniform(0.25, 0.6), patient_count)
    patient_indices = np.repeat(np.arange(patient_count), visit_counts)
    row_count = len(patient_indices)

    baseline = draw_latent_columns(patient_count, rng.integers(3, 11), rng)[patient_indices]
    if rng.random() < 0.3:  # measured again at each visit
        baseline += rng.uniform(0.05, 0.3) * rng.normal(size=baseline.shape)
    latent = np.column_stack([baseline, rng.normal(size=(row_count, rng.integers(7)))])
    columns = {}
    for index, z in enumerate(latent.T):
        marginals = DISCRETE_MARGINALS if rng.random() < 0.3 else CONTINUOUS_MARGINALS
        columns[f"x{index}"] = marginals[rng.integers(len(marginals))](z, rng)
    outcomes = rng.random(patient_count) < rng.uniform(0.25, 0.5)
    frame = pd.DataFrame(columns).assign(y=outcomes[patient_indices].astype(int))
    return frame.sample(frac=1, random_state=rng) if rng.random() < 0.5 else frame


def check_frame(frame: pd.DataFrame) -> CheckResult:
    """Return the result of `riskflock check` for `frame`, with only its outcome `y` given."""
    with TemporaryDirectory() as directory:
        path = Path(directory, "cohort.parquet")
        frame.to_parquet(path, index=False)
        return check_table(load_settings(None, {"table.path": str(path), "table.outcome": "y"}))


def list_stops(result: CheckResult) -> list[str]:
    """Return the codes of the findings that stop the study."""
    return [finding.code for finding in result.summary.findings if finding.level == "stop"]


def compute_forest_auc(X: np.ndarray, y: np.ndarray, folds: list[tuple]) -> float:
    """Return the mean AUC, over (train, test) `folds`, of a forest of fully grown trees."""
    aucs = []
    for train, test in folds:
        forest = RandomForestClassifier(20, random_state=0).fit(X[train], y[train])
        aucs.append(roc_auc_score(y[test], forest.predict_proba(X[test])[:, 1]))
    return float(np.mean(aucs))


def simulate_clean_cohorts(
    make_cohort: Callable[[np.random.Generator], pd.DataFrame], cohort_count: int, seed: int
) -> None:
    """Print how many clean cohorts are stopped or grouped, and by which findings."""
    mistake_count = 0
    for index in range(cohort_count):
        frame = make_cohort(np.random.default_rng([seed, 0, index]))
        result = check_frame(frame)
        stops = list_stops(result)
        if stops or result.cohort.groups is not None:
            mistake_count += 1
            print(f"  cohort {index}, {frame.shape}: {result.summary.patients} patients, {stops}")
    print(f"{make_cohort.__name__}: stopped or grouped: {mistake_count} of {cohort_count}")


def simulate_noise_cohorts(cohort_count: int, seed: int) -> None:
    """Print the forest's mean AUC on noise with the study's folds, and with ungrouped ones."""
    actions = Counter[str]()
    aucs = []
    ungrouped_aucs = []
    for index in range(cohort_count):
        rng = np.random.default_rng([seed, 1, index])
        result = check_frame(make_noise_cohort(rng))
        if list_stops(result):
            actions["stopped"] += 1
            continue
        cohort = result.cohort
        actions["not grouped" if cohort.groups is None else "grouped"] += 1
        folds = [(fold.train, fold.test) for fold in result.folds]
        aucs.append(compute_forest_auc(cohort.X, cohort.y, folds))
        test_mask = rng.random(len(cohort.y)) < 0.2
        ungrouped_aucs.append(compute_forest_auc(cohort.X, cohort.y, [(~test_mask, test_mask)]))
        if aucs[-1] > 0.6:
            print(f"  cohort {index}, {cohort.X.shape}: AUC {aucs[-1]:.2f}")
    print(f"Noise cohorts: {dict(actions)}")
    if aucs:
        print(
            f"Forest's AUC where the study runs: mean {np.mean(aucs):.3f}, maximum "
            f"{max(aucs):.3f}; mean with rows split at random {np.mean(ungrouped_aucs):.3f}"
        )


def main() -> None:
    """Run the simulations."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--clean", type=int, default=200)
    parser.add_argument("--library", type=int, default=50)
    parser.add_argument("--noise", type=int, default=50)
    arguments = parser.parse_args()
    simulate_clean_cohorts(make_clean_cohort, arguments.clean, arguments.seed)
    simulate_clean_cohorts(make_library_cohort, arguments.library, arguments.seed)
    simulate_noise_cohorts(arguments.noise, arguments.seed)


if __name__ == "__main__":
    main()
