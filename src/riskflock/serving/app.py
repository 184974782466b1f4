"""The ASGI application of `riskflock serve`."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from riskflock.inference.model import IMPUTED_COLUMN, OUTSIDE_COLUMN, Model
from riskflock.serving.invocations import (
    JSON_MEDIA_TYPE,
    MAX_BODY_BYTES,
    JsonResponse,
    build_error_response,
    build_response,
    build_size_error_response,
    handle_invocation,
)

# A smaller body is scored on the event loop, since a thread would cost more than the scoring.
MAX_INLINE_BODY_BYTES = 4096
DISCARD_TIMEOUT_SECONDS = 10


def create_app(get_model: Callable[[], Model]) -> Starlette:
    """Return the application. It calls `get_model` once for each request."""

    async def score_rows(request: Request) -> Response:
        try:
            body = await _read_body(request)
        except ClientDisconnect:
            return Response(status_code=HTTPStatus.BAD_REQUEST)
        model = get_model()
        if body is None:
            return _convert_response(model, build_size_error_response(model), _EarlyResponse)
        content_type = request.headers.get("content-type", "")
        if len(body) <= MAX_INLINE_BODY_BYTES:
            response = handle_invocation(model, body, content_type)
        else:
            response = await run_in_threadpool(handle_invocation, model, body, content_type)
        return _convert_response(model, response)

    async def get_schema(request: Request) -> Response:
        model = get_model()
        return _convert_response(model, build_response(model, describe_model(model)))

    async def get_health(request: Request) -> Response:
        model = get_model()
        return _convert_response(model, build_response(model, {"status": "ok"}))

    async def get_mlflow_version(request: Request) -> Response:
        """MLflow's clients choose the request format by this text."""
        response = JsonResponse(HTTPStatus.OK, version("mlflow").encode())
        return _convert_response(get_model(), response)

    async def handle_routing_error(request: Request, error: Any) -> Response:
        model = get_model()
        message = "use POST /invocations, GET /schema or GET /ping."
        response = build_error_response(model, HTTPStatus(error.status_code), message)
        converted_response = _convert_response(model, response)
        converted_response.headers.update(error.headers or {})
        return converted_response

    routes = [
        Route("/invocations", score_rows, methods=["POST"]),
        Route("/schema", get_schema),
        Route("/ping", get_health),
        Route("/health", get_health),
        Route("/version", get_mlflow_version),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: handle_routing_error})


def describe_model(model: Model) -> dict[str, Any]:
    """Return the input schema and the output columns of `model`, as JSON values."""
    predictors = [
        {
            "name": predictor.name,
            "type": predictor.type,
            "unit": predictor.unit or None,
            "levels": predictor.named_levels,
            "level_codes": {
                code: level
                for code, level in predictor.level_codes.items()
                if level in predictor.named_levels
            },
            "missing_codes": predictor.missing_codes,
            "missing_ranges": predictor.missing_ranges,
            "valid_range": predictor.valid_range,
            "training_range": model.training_ranges.get(predictor.name),
        }
        for predictor in model.schema.predictors
    ]
    return {
        "predictors": predictors,
        "filters": [asdict(row_filter) for row_filter in model.schema.filters],
        "outputs": [*model.example_outputs, OUTSIDE_COLUMN, IMPUTED_COLUMN],
        "threshold": model.document.outputs.threshold,
        "sha256": model.sha256,
        "max_body_bytes": MAX_BODY_BYTES,
    }


async def _read_body(request: Request) -> bytes | None:
    """Return the body, or None as soon as it is known to exceed `MAX_BODY_BYTES`."""
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        return None
    chunks = []
    byte_count = 0
    async for chunk in request.stream():
        byte_count += len(chunk)
        if byte_count > MAX_BODY_BYTES:
            return None
        chunks.append(chunk)
    return b"".join(chunks)


def _convert_response(
    model: Model, response: JsonResponse, response_type: type[Response] = Response
) -> Response:
    headers = {"Model-Version": str(model.version)}
    return response_type(response.body, response.status, headers, JSON_MEDIA_TYPE)


class _EarlyResponse(Response):
    """A response that is sent before the request's body has been read.

    It then discards the rest of the body. Otherwise a client that sends everything before it
    reads would get a connection reset, and never see the response.
    """

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = [*self.raw_headers, (b"connection", b"close")]
        await send({"type": "http.response.start", "status": self.status_code, "headers": headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(DISCARD_TIMEOUT_SECONDS):
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})
