"""The loader module of an MLflow model. MLflow imports the copy that the model bundles."""

import sys
from pathlib import Path
from typing import Any

lazy import pandas as pd
lazy from mlflow.exceptions import MlflowException

from riskflock.errors import RiskflockError
from riskflock.inference.document import DOCUMENT_FILE_NAME
from riskflock.inference.model import Model, read_model
from riskflock.serving.invocations import JSON_MEDIA_TYPE, handle_invocation

SCORING_SERVER_MODULE = "mlflow.pyfunc.scoring_server"


class PyfuncModel:
    """Adapts `model` to MLflow's pyfunc interface."""

    def __init__(self, model: Model) -> None:
        self.model = model
        # That module exists only in the process of `mlflow models serve`, which serves one model.
        # MLflow's own request parsing shifts ragged rows, turns true into 1, takes an absent key
        # for null and echoes records in errors. It has no hook, so its handler is replaced.
        if f"{SCORING_SERVER_MODULE}.app" in sys.modules:
            scoring_server: Any = sys.modules[SCORING_SERVER_MODULE]
            scoring_server.invocations = self._handle_invocation

    def predict(self, frame: pd.DataFrame, params: dict[str, Any] | None = None) -> pd.DataFrame:
        """Return `Model.predict` of `frame`. `params` can have "explain"."""
        try:
            if len(frame) == 0:
                raise RiskflockError("there are no rows to score.")
            return self.model.predict(frame, (params or {}).get("explain") or 0)
        except RiskflockError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None

    def _handle_invocation(self, body: bytes, content_type: str | None, *_: object) -> Any:
        response = handle_invocation(self.model, body, content_type or "")
        response_type = sys.modules[SCORING_SERVER_MODULE].InvocationsResponse
        return response_type(response.body, response.status, JSON_MEDIA_TYPE)


def _load_pyfunc(data_path: str) -> PyfuncModel:
    """Load the model in the directory `data_path`. MLflow calls this function by name."""
    return PyfuncModel(read_model(Path(data_path, DOCUMENT_FILE_NAME)))
