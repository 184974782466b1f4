"""The unpenalized update rules of the Newton solver against statsmodels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from statsmodels.genmod.families import Binomial
from statsmodels.genmod.generalized_linear_model import GLM

from riskflock.stats.calibration import Calibration
from riskflock.stats.odds import fit_logistic


def make_logistic_data(n_rows):
    """Return a design matrix of ones and scores, and a 0/1 outcome that they miscalibrate."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal(n_rows)
    y = (rng.random(n_rows) < expit(0.3 + 0.7 * scores)).astype(float)
    return np.column_stack([np.ones(n_rows), scores]), y


def test_fit_with_an_offset_matches_statsmodels():
    design, y = make_logistic_data(200)
    offset = np.linspace(-3, 3, len(y))
    expected = GLM(y, design, Binomial(), offset=offset).fit()

    coefficients, log_likelihood = fit_logistic(design, y, offset)

    assert_allclose(coefficients, expected.params, rtol=1e-6)
    assert log_likelihood == pytest.approx(expected.llf)


@pytest.mark.parametrize("n_rows", [60, 400])
def test_batched_weighted_calibration_matches_separate_statsmodels_fits(n_rows):
    design, y = make_logistic_data(n_rows)
    scores = design[:, 1]
    weights = np.random.default_rng(1).poisson(1, (n_rows, 4)).astype(float)

    intercepts, slopes = Calibration(y, expit(scores), continuous=False).fit_line(weights)

    for index, counts in enumerate(weights.T):
        intercept_fit = GLM(y, design[:, :1], Binomial(), offset=scores, freq_weights=counts).fit()
        line_fit = GLM(y, design, Binomial(), freq_weights=counts).fit()
        assert intercepts[index] == pytest.approx(intercept_fit.params[0], abs=1e-6)
        assert slopes[index] == pytest.approx(line_fit.params[1], abs=1e-6)
