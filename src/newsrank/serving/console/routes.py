"""The console's pages. Each module has one page, with the forms that it posts."""

from newsrank.serving.console import (
    articles,
    flights,
    overview,
    preview,
    requests,
    rules,
    sign_in,
)

ROUTERS = (
    sign_in.router,
    overview.router,
    articles.router,
    rules.router,
    preview.router,
    requests.router,
    flights.router,
)
