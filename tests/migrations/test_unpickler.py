"""A format 1 pickle is read as data."""

import os
import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler

from riskflock import RiskflockError
from riskflock.migrations.unpickler import AttributeHolder, read_pipeline_steps


class Call:
    """Pickles as a call of `function`."""

    def __init__(self, function, *arguments):
        self.reduction = (function, arguments)

    def __reduce__(self):
        return self.reduction


@pytest.mark.parametrize("function", [os.mkdir, np.save, Path.touch])
def test_a_name_outside_the_list_is_refused_and_not_called(function, tmp_path):
    path = tmp_path / "pipeline.pkl"
    path.write_bytes(pickle.dumps(Pipeline([("model", Call(function, str(tmp_path / "ran")))])))
    with pytest.raises(RiskflockError, match="it names"):
        read_pipeline_steps(path)
    assert list(tmp_path.iterdir()) == [path]


def test_arrays_of_every_layout_are_rebuilt_and_objects_are_inert(tmp_path):
    values = np.arange(24.0).reshape(2, 3, 4)
    scaler = StandardScaler()
    scaler.arrays = [values, values.T, values.swapaxes(0, 1), values[:, ::2], values[0, 0, 1]]
    (tmp_path / "pipeline.pkl").write_bytes(pickle.dumps(Pipeline([("scale", scaler)]), protocol=5))
    (actual,) = read_pipeline_steps(tmp_path / "pipeline.pkl")
    assert isinstance(actual, AttributeHolder)
    for actual_array, expected_array in zip(actual.arrays, scaler.arrays, strict=True):
        assert_array_equal(actual_array, expected_array)


def test_a_truncated_pickle_is_reported_as_damaged(tmp_path):
    (tmp_path / "pipeline.pkl").write_bytes(pickle.dumps(Pipeline([("a", StandardScaler())]))[:-20])
    with pytest.raises(RiskflockError, match="is damaged"):
        read_pipeline_steps(tmp_path / "pipeline.pkl")
