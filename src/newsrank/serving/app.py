"""The web application, and running it."""

import asyncio
import gc
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI, Request, Response

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.version import VERSION
from newsrank.data.load import split_market
from newsrank.serving.background import BackgroundJobs
from newsrank.serving.console import routes as console
from newsrank.serving.console.responses import refusal_page
from newsrank.serving.http import admin, api
from newsrank.serving.http.context import CONSOLE_PATH
from newsrank.serving.http.keys import ADMIN_KEY_VARIABLE, SITE_KEY_VARIABLE, find_keys
from newsrank.serving.http.limits import OPEN_PATHS, AdmissionControl
from newsrank.serving.http.refusals import REFUSED_ERRORS, json_refusal, refusal_for
from newsrank.serving.http.timing import RequestTiming
from newsrank.serving.logs import log_as_json
from newsrank.serving.metrics import SHARED_FOLDER_VARIABLE
from newsrank.serving.options import Options
from newsrank.serving.service import RecommendService
from newsrank.serving.state.server import ServerState
from newsrank.serving.state.versions import check_folder
from newsrank.store.database import Database

_OPTIONS_VARIABLE = "NEWSRANK_SERVE_OPTIONS"  # how workers get the options
SWITCH_SECONDS = 0.0005  # how long a background thread may keep the interpreter from an answer
SHUTDOWN_SECONDS = 20
WORKER_SILENCE_SECONDS = 120  # after which a worker is taken for dead


def create_app(options: Options) -> FastAPI:
    state = ServerState(options)
    keys = find_keys(Path(options.keys), create=True)
    app = FastAPI(
        title="newsrank",
        version=VERSION,
        lifespan=_lifespan,
        redoc_url=None,
        strict_content_type=False,
    )
    app.state.service = RecommendService(state)
    app.state.keys = keys
    for router in (api.router, admin.router, *console.ROUTERS):
        app.include_router(router)
    for error_class in REFUSED_ERRORS:
        app.add_exception_handler(error_class, _refuse)
    app.add_middleware(AdmissionControl, keys=keys)
    app.add_middleware(RequestTiming, metrics=state.metrics)  # outermost, so refusals count too
    _document_keys(app)
    return app


@asynccontextmanager
async def _lifespan(app: FastAPI) -> AsyncIterator[None]:
    state: ServerState = app.state.service.state
    if not state.has_started:
        await state.start()
    torch.set_num_threads(1)  # requests are small; more cores are used by more workers
    sys.setswitchinterval(SWITCH_SECONDS)
    gc.freeze()  # or each full collection walks every model and article
    jobs = BackgroundJobs(state)
    jobs.start()
    log.info("Ready on http://%s:%d", state.options.host, state.options.port)
    yield
    await jobs.finish()
    await state.stop()


def _refuse(request: Request, error: Exception) -> Response:
    refusal = refusal_for(error)
    if request.url.path.startswith(CONSOLE_PATH):
        return refusal_page(request, refusal)
    return json_refusal(refusal)


def _document_keys(app: FastAPI) -> None:
    """Keys are checked before routing, so FastAPI doesn't know that routes need one."""
    description = app.openapi()
    description["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in description["paths"].items():
        if path not in OPEN_PATHS:
            for operation in operations.values():
                operation["security"] = [{"key": []}]


def serve(options: Options) -> None:
    """Runs a server until it is stopped.

    Raises:
        UserError: A model, a feed's address, the port, the keys or the store can't be used.
    """
    log_as_json()
    _check(options)
    if options.workers > 1:
        _run_workers(options)
    else:
        _run_here(options)


def _check(options: Options) -> None:
    """Refuses what can be refused before minutes of start-up."""
    for _, folder in map(split_market, options.models):
        check_folder(Path(folder).expanduser().resolve())
    for _, url in map(split_market, options.feeds):
        if not url.startswith(("http://", "https://")):
            raise UserError(f"--feed {url} is not an http or https address.")
    _check_port(options.host, options.port)
    find_keys(Path(options.keys), create=True)
    Database(options.store).close()
    if not (os.environ.get(SITE_KEY_VARIABLE) and os.environ.get(ADMIN_KEY_VARIABLE)):
        log.info("The keys that are not in the environment are in %s", options.keys)


def _check_port(host: str, port: int) -> None:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        socket.create_server((host, port), family=family).close()
    except OSError as error:
        raise UserError(
            f"{host}:{port} can't be listened on ({error.strerror}). Choose another --port."
        ) from error


def _uvicorn_settings(options: Options) -> dict:
    return {
        "host": options.host,
        "port": options.port,
        "timeout_graceful_shutdown": SHUTDOWN_SECONDS,
        "log_config": None,
        "access_log": False,  # paths hold readers' ids
        "server_header": False,
        "ws": "none",
    }


def _run_here(options: Options) -> None:
    app = create_app(options)
    server = uvicorn.Server(uvicorn.Config(app, **_uvicorn_settings(options)))

    async def start_and_serve() -> None:
        # Started here, a mistake in the options is one message, and not a failed lifespan.
        await app.state.service.state.start()
        await server.serve()

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(start_and_serve())


def _run_workers(options: Options) -> None:
    with tempfile.TemporaryDirectory() as metrics_folder:
        os.environ[_OPTIONS_VARIABLE] = options.model_dump_json()
        os.environ[SHARED_FOLDER_VARIABLE] = metrics_folder
        uvicorn.run(
            f"{__name__}:worker_app",
            factory=True,
            workers=options.workers,
            timeout_worker_healthcheck=WORKER_SILENCE_SECONDS,
            **_uvicorn_settings(options),
        )


def worker_app() -> FastAPI:
    """Uvicorn calls this in each worker's process."""
    log_as_json()
    return create_app(Options.model_validate_json(os.environ[_OPTIONS_VARIABLE]))
