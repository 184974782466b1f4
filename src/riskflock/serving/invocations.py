"""The response to an /invocations request, whichever server received it."""

import re
from collections.abc import Callable
from email.message import Message
from functools import lru_cache
from http import HTTPStatus
from typing import Any, NamedTuple

import msgspec

from riskflock.errors import RiskflockError
from riskflock.inference.model import VERSION_COLUMN, Model
from riskflock.serving.requests import parse_csv_request, parse_json_request, parse_parquet_request
from riskflock.utils.formatting import format_list

JSON_MEDIA_TYPE = "application/json"
REQUEST_PARSERS = {
    JSON_MEDIA_TYPE: parse_json_request,
    "text/csv": parse_csv_request,
    "application/vnd.apache.parquet": parse_parquet_request,
}
MAX_BODY_BYTES = 128_000_000


class JsonResponse(NamedTuple):
    """An HTTP `status` and a JSON `body`."""

    status: HTTPStatus
    body: bytes


def build_response(
    model: Model, content: dict[str, Any], status: HTTPStatus = HTTPStatus.OK
) -> JsonResponse:
    """Return `content` with the version of `model`, if that is known."""
    if model.version is not None:
        content = content | {VERSION_COLUMN: model.version}
    return JsonResponse(status, msgspec.json.encode(content))


def build_error_response(model: Model, status: HTTPStatus, message: str) -> JsonResponse:
    """Return an error with the keys of MLflow's: "error_code" and "message"."""
    error_code = "INVALID_PARAMETER_VALUE" if status == HTTPStatus.BAD_REQUEST else status.name
    printable_message = message.encode(errors="replace").decode()
    return build_response(model, {"error_code": error_code, "message": printable_message}, status)


def build_size_error_response(model: Model) -> JsonResponse:
    """Return the response to a body of more than `MAX_BODY_BYTES`."""
    message = (
        f"the body is larger than the limit of {MAX_BODY_BYTES:,} bytes. Send fewer rows at a "
        "time, or use riskflock predict."
    )
    return build_error_response(model, HTTPStatus.CONTENT_TOO_LARGE, message)


def handle_invocation(model: Model, body: bytes, content_type: str) -> JsonResponse:
    """Score the rows in `body` with `model`. An invalid request gets a 4xx response."""
    if len(body) > MAX_BODY_BYTES:
        return build_size_error_response(model)
    media_type, charset = _parse_content_type(content_type)
    if media_type not in REQUEST_PARSERS or charset != "utf-8":
        message = f"Content-Type must be one of {format_list(REQUEST_PARSERS)}, in UTF-8."
        return build_error_response(model, HTTPStatus.UNSUPPORTED_MEDIA_TYPE, message)
    try:
        request = REQUEST_PARSERS[media_type](body, model.schema)
        outputs = model.predict_columns(request.columns, request.explain)
    except RiskflockError as error:
        return build_error_response(model, HTTPStatus.BAD_REQUEST, str(error))
    columns = [column.tolist() for column in outputs.values()]
    build_prediction = _define_prediction_type(tuple(outputs))
    return build_response(
        model, {"predictions": list(map(build_prediction, *columns, strict=True))}
    )


@lru_cache(maxsize=16)
def _define_prediction_type(names: tuple[str, ...]) -> Callable[..., Any]:
    """Return a function from values to an object that is encoded with the keys `names`."""
    if any(re.search(r'["\\\x00-\x1f]', name) for name in names):  # a struct cannot have these
        return lambda *values: dict(zip(names, values, strict=True))
    keys = {f"field_{index}": name for index, name in enumerate(names)}
    return msgspec.defstruct("Prediction", list(keys), rename=keys, gc=False)


@lru_cache(maxsize=16)
def _parse_content_type(header: str) -> tuple[str, str]:
    """Return the media type and the charset in a Content-Type `header`."""
    message = Message()
    message["Content-Type"] = header
    return message.get_content_type(), message.get_content_charset("utf-8")
