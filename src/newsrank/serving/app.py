"""The web application, and running it."""

import asyncio
import gc
import json
import logging
import os
import socket
import sys
import tempfile
import traceback
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from newsrank.core.errors import Conflict, NotFound, UserError
from newsrank.core.progress import log
from newsrank.data.load import split_market
from newsrank.serving.background import Chores
from newsrank.serving.console import pages
from newsrank.serving.console.session import NotAllowed
from newsrank.serving.desk import Desk
from newsrank.serving.http import admin, api
from newsrank.serving.http.guard import OPEN, Guard
from newsrank.serving.http.keys import ADMIN, SITE, find_keys
from newsrank.serving.http.schemas import problem
from newsrank.serving.metrics import SHARED_FOLDER
from newsrank.serving.options import Options
from newsrank.serving.state.engines import version_of
from newsrank.serving.state.site import Site
from newsrank.store.database import UNAVAILABLE, Database

_OPTIONS = "NEWSRANK_SERVE_OPTIONS"  # how workers get them
SWITCH_SECONDS = 0.0005  # how long a background thread may keep the interpreter from an answer
SHUTDOWN_SECONDS = 20


class JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(),
            "level": record.levelname.lower(),
        }
        line |= {"process": str(record.process), "message": record.getMessage().strip()}
        if record.exc_info and record.exc_info[0]:  # without its message, which might name a reader
            line["error"] = record.exc_info[0].__name__
            line["trace"] = "".join(traceback.format_tb(record.exc_info[2]))
        return json.dumps(line)


def _refuse(request: Request, error: Exception) -> Response:
    details: dict[str, Any] = {}
    if isinstance(error, RequestValidationError):
        first = error.errors()[0]
        status, message = (
            422,
            "The body is not valid JSON." if first["type"] == "json_invalid" else problem(first),
        )
        if (
            first["type"] != "json_invalid"
            and len(first["loc"]) > 1
            and isinstance(first["loc"][1], int)
        ):
            details["index"] = first["loc"][1]
    elif isinstance(error, UserError):
        status, message = {NotFound: 404, Conflict: 409}.get(type(error), 422), str(error)
    else:
        status, message = (
            503,
            "The store can't be reached, so this may not have been saved. Send it again.",
        )
    if request.url.path.startswith("/console"):
        return pages.refusal(request, status, message)
    headers = {"retry-after": "1"} if status == 503 else None
    return Response(json.dumps({"detail": message} | details), status, headers, "application/json")


def create_app(options: Options) -> FastAPI:
    site, keys = Site(options), find_keys(Path(options.keys), create=True)
    desk = Desk(site)
    chores = Chores(desk)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        if not site.engines:
            await site.start()
        torch.set_num_threads(1)  # requests are small; more cores are used by more workers
        sys.setswitchinterval(SWITCH_SECONDS)
        gc.freeze()  # or each full collection walks every model and article
        chores.start()
        log.info("Ready on http://%s:%d", options.host, options.port)
        yield
        await chores.finish()
        await site.stop()

    app = FastAPI(
        title="newsrank",
        version=version("newsrank"),
        lifespan=lifespan,
        redoc_url=None,
        strict_content_type=False,
    )
    app.state.desk, app.state.chores, app.state.keys = desk, chores, keys
    for router in api.router, admin.router, pages.router:
        app.include_router(router)
    for kind in RequestValidationError, UserError, TimeoutError, *UNAVAILABLE:
        app.add_exception_handler(kind, _refuse)
    app.add_exception_handler(NotAllowed, pages.not_allowed)
    app.add_middleware(Guard, keys=keys, metrics=site.metrics)
    description = app.openapi()
    description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, methods in description["paths"].items():
        for method in methods.values() if path not in OPEN else ():
            method["security"] = [{"key": []}]
    return app


def _log_as_json() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLines())
    for logger, level in (log, logging.INFO), (logging.getLogger("uvicorn"), logging.WARNING):
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(level)


def worker_app() -> FastAPI:
    _log_as_json()
    return create_app(Options.model_validate_json(os.environ[_OPTIONS]))


def _check(options: Options) -> None:
    """What can be refused before minutes of start-up."""
    for _, folder in map(split_market, options.models):
        version_of(Path(folder).expanduser().resolve())
    for _, url in map(split_market, options.feeds):
        if not url.startswith(("http://", "https://")):
            raise UserError(f"--feed {url} is not an http or https address.")
    try:
        socket.create_server(
            (options.host, options.port),
            family=socket.AF_INET6 if ":" in options.host else socket.AF_INET,
        ).close()
    except OSError as error:
        raise UserError(
            f"{options.host}:{options.port} can't be listened on ({error.strerror}). Choose another --port."
        ) from error
    find_keys(Path(options.keys), create=True)
    with closing(Database(options.store)):
        if not (os.environ.get(SITE) and os.environ.get(ADMIN)):
            log.info("The keys that are not in the environment are in %s", options.keys)


def serve(options: Options) -> None:
    """Runs until it is stopped."""
    _log_as_json()
    _check(options)
    settings: dict[str, Any] = {
        "host": options.host,
        "port": options.port,
        "timeout_graceful_shutdown": SHUTDOWN_SECONDS,
    }
    settings |= {
        "log_config": None,
        "access_log": False,
        "server_header": False,
        "ws": "none",
    }  # paths hold readers' ids
    if options.workers > 1:
        with tempfile.TemporaryDirectory() as folder:
            os.environ.update({_OPTIONS: options.model_dump_json(), SHARED_FOLDER: folder})
            uvicorn.run(
                f"{__name__}:worker_app",
                factory=True,
                workers=options.workers,
                timeout_worker_healthcheck=120,
                **settings,
            )
        return
    app = create_app(options)
    server = uvicorn.Server(uvicorn.Config(app, **settings))

    async def run() -> None:
        await (
            app.state.desk.site.start()
        )  # here, a mistake in the options is one message, not a failed lifespan
        await server.serve()

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(run())
