"""The model document: a whole model as one versioned JSON object, which holds no code."""

import hashlib
import json
from dataclasses import asdict, dataclass
from typing import Any, Self

from riskflock.inference.operations import OperationSpec
from riskflock.inference.outputs import OutputSchema, Recalibration
from riskflock.inference.schema import AuxiliaryColumn, InputSchema, Predictor, RowFilter

DOCUMENT_FILE_NAME = "model.json"
DOCUMENT_FORMAT = 2


@dataclass(frozen=True)
class Registration:
    """The registered `name` and `version` from which a document was read."""

    name: str
    version: int


@dataclass(frozen=True)
class ModelDocument:
    """The content of model.json.

    Attributes
    ----------
    inputs : how cells become the input matrix.
    operations : the chain from the input matrix to the scores.
    outputs : how scores become output columns.
    outcome : the outcome's `kind`, `columns` and `classes`, for validation on a new cohort.
    training : the training cohort's number of `rows`, its `identifiers` columns, and coarse
        profiles of its `predictors` and `predictions`.
    recalibration : applied to the scores, if not None.
    registration : set in an exported file. It is not part of the hash.
    """

    inputs: InputSchema
    operations: list[OperationSpec]
    outputs: OutputSchema
    outcome: dict[str, Any]
    training: dict[str, Any]
    recalibration: Recalibration | None = None
    registration: Registration | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        """Build a document from parsed JSON of `DOCUMENT_FORMAT`."""
        inputs = dict(values["inputs"])
        inputs["predictors"] = [Predictor(**predictor) for predictor in inputs["predictors"]]
        inputs["filters"] = [RowFilter(**row_filter) for row_filter in inputs["filters"]]
        inputs["auxiliary_columns"] = [
            AuxiliaryColumn(**column) for column in inputs.get("auxiliary_columns", [])
        ]
        recalibration = values["recalibration"]
        registration = values.get("registration")
        return cls(
            inputs=InputSchema(**inputs),
            operations=values["operations"],
            outputs=OutputSchema(**values["outputs"]),
            outcome=values["outcome"],
            training=values["training"],
            recalibration=Recalibration(**recalibration) if recalibration else None,
            registration=Registration(**registration) if registration else None,
        )

    def to_json(self, include_registration: bool = True) -> bytes:
        """Return the document as UTF-8 JSON. Every number keeps its full precision."""
        values: dict[str, Any] = {"format": DOCUMENT_FORMAT}
        if include_registration and self.registration:
            values["registration"] = asdict(self.registration)
        values |= {
            "outcome": self.outcome,
            "inputs": asdict(self.inputs),
            "operations": self.operations,
            "recalibration": asdict(self.recalibration) if self.recalibration else None,
            "outputs": asdict(self.outputs),
            "training": self.training,
        }
        text = json.dumps(values, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        return text.encode()

    def compute_sha256(self) -> str:
        """Return the hash that identifies the model, wherever it is registered or exported."""
        return hashlib.sha256(self.to_json(include_registration=False)).hexdigest()
