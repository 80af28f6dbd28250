"""What a route reaches through its request.

These are plain calls, since FastAPI's dependencies would add to the time of every answer.
"""

from fastapi import Request

from newsrank.serving.ended_sessions import EndedSessions
from newsrank.serving.failed_events import FailedEvents
from newsrank.serving.http.keys import Keys
from newsrank.serving.service import RecommendService
from newsrank.serving.state.server import ServerState
from newsrank.store.wiping import Wiper

CONSOLE_PATH = "/console"


def service_of(request: Request) -> RecommendService:
    return request.app.state.service


def state_of(request: Request) -> ServerState:
    return service_of(request).state


def keys_of(request: Request) -> Keys:
    return request.app.state.keys


def failed_events_of(request: Request) -> FailedEvents:
    return request.app.state.failed_events


def ended_sessions_of(request: Request) -> EndedSessions:
    return request.app.state.ended_sessions


def wiper_of(request: Request) -> Wiper:
    return request.app.state.wiper
