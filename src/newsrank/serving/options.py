"""How a server is set up."""

import secrets

from pydantic import BaseModel, Field

from newsrank.ranking.eligibility import MAX_AGE
from newsrank.store.database import DEFAULT_URL


class Options(BaseModel):
    """The options of `newsrank serve`."""

    models: list[str]  # folders, each perhaps as MARKET=FOLDER
    dataset: str | None = None  # seeds the articles, histories and signals
    store: str = DEFAULT_URL
    feeds: list[str] = []  # addresses, each perhaps as MARKET=URL
    feed_seconds: float = 60  # between polls
    max_age: float = MAX_AGE  # hours
    retention_days: float = 90
    host: str = "127.0.0.1"
    port: int = 8000
    workers: int = 1
    trusted_proxies: list[str] = []  # addresses or networks, besides this machine's own
    keys: str = "newsrank.keys"  # the file of the keys that are not in the environment
    device: str = "auto"
    plugins: list[str] = []
    # Tells this run of the command from every other. Its workers share it, also the later ones.
    launch: str = Field(default_factory=secrets.token_hex)
