"""The readers that a loaded model has vectors for."""

from collections.abc import Callable, Collection

import numpy as np

from newsrank.models.base import Model
from newsrank.models.id_embeddings import ReaderEmbedding, reader_embeddings


class _Table:
    """An erasure names a key and no id, so each row's key is worked out once."""

    def __init__(self, embedding: ReaderEmbedding, key_of: Callable[[str], int]) -> None:
        self.embedding = embedding
        keys = np.array([key_of(id) for id in embedding.ids], np.int64)
        self.places = np.argsort(keys)  # in `embedding.ids`
        self.sorted_keys = keys[self.places]

    def ids_of(self, keys: Collection[int]) -> list[str]:
        wanted = np.fromiter(keys, np.int64, len(keys))
        starts = np.searchsorted(self.sorted_keys, wanted, "left")
        ends = np.searchsorted(self.sorted_keys, wanted, "right")
        places = self.places[starts[starts < ends]]
        ids = [self.embedding.ids[place] for place in places]
        return [id for id in ids if id in self.embedding.row_of_id]


class ModelReaders:
    def __init__(self, model: Model, key_of: Callable[[str], int]) -> None:
        self._tables = [_Table(embedding, key_of) for embedding in reader_embeddings(model)]

    def erase(self, keys: Collection[int]) -> None:
        # Tables may share their list of ids, so all are looked up before any is changed.
        ids_by_table = [table.ids_of(keys) for table in self._tables]
        for table, ids in zip(self._tables, ids_by_table, strict=True):
            table.embedding.erase(ids)
