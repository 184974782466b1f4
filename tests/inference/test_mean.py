"""The `mean` operation averages models on the linear scale of their link function."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from riskflock.inference.operations import Chain


@pytest.mark.parametrize(
    ("link", "first", "second", "expected"),
    [
        ("identity", [-3.0], [11.0], [4.0]),
        ("logistic", [0.5], [0.9], [0.75]),  # odds of 1 and 9 have a geometric mean of 3
        ("logistic", [0.5, 0.0], [0.1, 1.0], [0.25, 0.5]),
        ("softmax", [0.1, 0.1, 0.8], [0.1, 0.4, 0.5], np.sqrt([1, 4, 40]) / (3 + 40**0.5)),
    ],
)
def test_the_mean_matches_a_worked_example(link, first, second, expected):
    indices = np.arange(2 * len(first)).reshape(2, -1).tolist()
    branches = [[{"type": "select", "indices": branch_indices}] for branch_indices in indices]
    chain = Chain([{"type": "mean", "link": link, "branches": branches}])
    assert_allclose(chain.apply(np.array([first + second])), [expected])
