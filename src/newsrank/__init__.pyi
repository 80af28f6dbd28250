# What `__init__.py` imports on first use, for editors and type checkers.

from newsrank.core.errors import UserError as UserError
from newsrank.data.dataset import Dataset as Dataset
from newsrank.data.formats.tables.load import load_tables as load_tables
from newsrank.data.info import info as info
from newsrank.data.load import load as load
from newsrank.data.simulator.write import simulate as simulate
from newsrank.recommender.recommender import Recommender as Recommender
from newsrank.recommender.recommender import load_model as load_model
from newsrank.recommender.train import train as train
from newsrank.serving.served import load_served_model as load_served_model
from newsrank.store.export import load_store as load_store
from newsrank.studies.compare import compare as compare
from newsrank.studies.tune import tune as tune

__version__: str
