"""The model that a store serves, for use in the library."""

from contextlib import closing

from newsrank.core.errors import NotFound
from newsrank.models.storage import build_model
from newsrank.recommender.recommender import Recommender
from newsrank.serving.state.copies import has_copy
from newsrank.serving.state.packing import read_copy
from newsrank.store.control import read_control
from newsrank.store.database import Database


def load_served_model(url: str, market: str = "", device: str = "auto") -> Recommender:
    """Opens the store's own copy of a served model, whatever has become of its folder.

    It needs the `server` extra. The server may be running.

    Args:
        url: The store, as for `load_store`.
        market: Whose model to open. By default, that of the markets with none of their own.
        device: As for `load_model`.

    Returns:
        The model, ready to score.

    Raises:
        UserError: The store can't be opened, or the market is served by a baseline, by the site's
            own box, or by nothing yet.

    Example:
        >>> served = newsrank.load_served_model("newsrank.db")
        >>> served.evaluate(newsrank.load_store("newsrank.db", test_days=1))
    """
    with closing(Database(url, create=False)) as store:
        with store.engine.connect() as db:
            control = read_control(db)
        version = control.versions_for(market)[-1] if control.deployments else None
        if version is None or not has_copy(store, version):
            raise NotFound(
                f"This market is served by {version or 'nothing'}, and not by a trained model. "
                "Swap one in, or promote one from a flight."
            )
        return Recommender(build_model(read_copy(store, version), device))
