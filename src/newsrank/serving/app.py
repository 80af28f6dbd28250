"""The web application, and running it."""

import asyncio
import gc
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path

import torch
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.version import VERSION
from newsrank.data.load import split_market
from newsrank.serving.background import BackgroundJobs
from newsrank.serving.console import routes as console
from newsrank.serving.console.responses import refusal_page
from newsrank.serving.ended_sessions import EndedSessions
from newsrank.serving.failed_events import FailedEvents
from newsrank.serving.http import admin, api
from newsrank.serving.http.connections import LimitedConnection
from newsrank.serving.http.context import CONSOLE_PATH, failed_events_of
from newsrank.serving.http.keys import ADMIN_KEY_VARIABLE, SITE_KEY_VARIABLE, find_keys
from newsrank.serving.http.limits import OPEN_PATHS, AdmissionControl
from newsrank.serving.http.proxies import trusted_networks
from newsrank.serving.http.refusals import REFUSED_ERRORS, json_refusal, refusal_for
from newsrank.serving.http.timing import RequestTiming
from newsrank.serving.logs import log_as_json, log_failure
from newsrank.serving.metrics import SHARED_FOLDER_VARIABLE
from newsrank.serving.options import Options
from newsrank.serving.service import RecommendService
from newsrank.serving.state.command_line import check_named_folders
from newsrank.serving.state.server import ServerState
from newsrank.serving.workers import run_workers
from newsrank.store.database import Database
from newsrank.store.wiping import Wiper

SWITCH_SECONDS = 0.0005  # how long a background thread may keep the interpreter from an answer
SHUTDOWN_SECONDS = 20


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
    app.state.failed_events = FailedEvents(state)
    app.state.ended_sessions = EndedSessions(state)
    app.state.wiper = Wiper(state.store)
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
    jobs = BackgroundJobs(state, app.state.failed_events, app.state.ended_sessions, app.state.wiper)
    jobs.start()
    log.info("Ready on http://%s:%d", state.options.host, state.options.port)
    yield
    await jobs.finish()
    await state.stop()


async def _refuse(request: Request, error: Exception) -> Response:
    path = request.scope["path"]
    if path == api.EVENTS_PATH and isinstance(error, RequestValidationError):
        failed_events_of(request).add_invalid(error.body)
    refusal = refusal_for(error)
    if path.startswith(CONSOLE_PATH):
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
        UserError: An option can't be used, or a worker failed to start.
    """
    log_as_json()
    _check(options)
    if options.workers > 1:
        _run_workers(options)
    else:
        _run_worker(options, sockets=None, on_started=lambda: None)


def _check(options: Options) -> None:
    """Refuses what can be refused before minutes of start-up."""
    check_named_folders(options)
    for _, url in map(split_market, options.feeds):
        if not url.startswith(("http://", "https://")):
            raise UserError("A --feed is not an http or https address.")
    trusted_networks(options.trusted_proxies)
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


def uvicorn_config(app: FastAPI, options: Options) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        host=options.host,
        port=options.port,
        http=LimitedConnection,
        forwarded_allow_ips=trusted_networks(options.trusted_proxies),
        timeout_graceful_shutdown=SHUTDOWN_SECONDS,
        log_config=None,
        access_log=False,  # paths hold readers' ids
        server_header=False,
        ws="none",
    )


def _run_workers(options: Options) -> None:
    # It is only bound, so connections are refused until a worker is ready and listens.
    shared_socket = uvicorn.Config("", options.host, options.port, log_config=None).bind_socket()
    with shared_socket, tempfile.TemporaryDirectory() as metrics_folder:
        os.environ[SHARED_FOLDER_VARIABLE] = metrics_folder
        run_workers(partial(_run_worker, options, [shared_socket]), options.workers)


def _run_worker(
    options: Options, sockets: list[socket.socket] | None, on_started: Callable[[], None]
) -> None:
    """Without `sockets`, it listens on the options' port itself."""
    log_as_json()
    with _explaining_a_failed_start():
        app = create_app(options)
    server = uvicorn.Server(uvicorn_config(app, options))

    async def start_and_serve() -> None:
        # Started here, a mistake in the options is one message, and not a failed lifespan.
        with _explaining_a_failed_start():
            await app.state.service.state.start()
        on_started()
        await server.serve(sockets)

    with asyncio.Runner(loop_factory=server.config.get_loop_factory()) as runner:
        runner.run(start_and_serve())


@contextmanager
def _explaining_a_failed_start() -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except OSError as error:
        cure = "Check the path, its permissions and the free disk space."
        raise UserError(f"The server can't start: {error}. {cure}") from None
    except (ImportError, SyntaxError) as error:  # their words name no reader, and no trace has them
        raise UserError(f"The server can't start: {error}. Check the plug-ins.") from None
    except Exception as error:
        log_failure("The server can't start.", error)
        raise UserError(
            f"The server can't start: {type(error).__name__}. The log's trace says where."
        ) from None
