"""A saved model as parts that versions can share, and back.

Each tensor and each large value is cut into parts of its own, so that a frozen encoder gives the
same parts wherever it lies in a file. Readers are kept apart, so that each can be dropped alone.
"""

import hashlib
import json
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem

import torch
from pydantic import BaseModel
from pydantic_core import to_json
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.output import JsonObject
from newsrank.core.time import HOUR, SECOND
from newsrank.models.base import Model
from newsrank.models.id_embeddings import FIRST_KNOWN_ROW, erased_id, reader_embeddings
from newsrank.models.storage import SavedModel, distinct_weights
from newsrank.store import copies
from newsrank.store.copies import BYTES_PER_WRITE, READERS_PER_WRITE, CopyWriter, ReaderRow
from newsrank.store.database import Database

PART_BYTES = 1 << 20  # the digest rests on it, so another size would rename every version
_LARGE_VALUE = 1 << 16  # bytes of JSON
_FEW_KEYS = 64  # a dict with more is a table, such as a vocabulary, and stays in one piece

Place = tuple[str, ...]  # the keys that lead to a value in nested dicts
Parts = dict[str, memoryview]  # by hash


class KeptValue(BaseModel):
    place: Place
    parts: list[str]  # of its JSON, compressed


class KeptTensor(BaseModel):
    dtype: str
    shape: list[int]
    parts: list[str]  # of a table of readers, only the unknown reader's row
    ids_at: Place | None = None  # for a table of readers: where its ids belong


class Layout(BaseModel):
    values: list[KeptValue]  # a dict comes before what goes into it
    tensors: dict[str, KeptTensor]
    # Of the signals that the model reads, which a worker must keep before it can load the model.
    half_lives: list[float]  # hours
    delay: float  # seconds


@dataclass(frozen=True)
class HashedModel:
    saved: SavedModel
    digest: str
    tensors: dict[str, KeptTensor]
    parts: Parts  # of the tensors


def hash_model(saved: SavedModel) -> HashedModel:
    """The digest covers all that scores depend on. Call it before the model is built."""
    parts: Parts = {}
    tensors = {name: _cut_tensor(saved.tensors[name], parts) for name in sorted(saved.tensors)}
    settings = sorted(item for item in saved.settings.items() if item[0] != "device")
    weights = [(name, kept.dtype, kept.shape, kept.parts) for name, kept in tensors.items()]
    digest = _hash(to_json([saved.name, settings, saved.values, weights]))
    return HashedModel(saved, digest, tensors, parts)


def _hash(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()


def _bytes_of(tensor: Tensor) -> memoryview:
    """Not a copy: writing to it changes the tensor."""
    return tensor.flatten().view(torch.uint8).numpy().data


def _cut(content: memoryview, parts: Parts) -> list[str]:
    """Adds the content's parts to `parts`, and returns their hashes."""
    hashes = []
    for start in range(0, len(content), PART_BYTES):
        part = content[start : start + PART_BYTES]
        hashes.append(_hash(part))
        parts[hashes[-1]] = part
    return hashes


def _cut_tensor(tensor: Tensor, parts: Parts) -> KeptTensor:
    dtype = str(tensor.dtype).removeprefix("torch.")
    return KeptTensor(dtype=dtype, shape=list(tensor.shape), parts=_cut(_bytes_of(tensor), parts))


def _cut_value(value: object, place: Place, parts: Parts) -> Iterator[KeptValue]:
    content = to_json(value)
    if isinstance(value, dict) and len(value) <= _FEW_KEYS and len(content) > _LARGE_VALUE:
        yield from _cut_value({}, place, parts)
        for key, item in value.items():
            yield from _cut_value(item, (*place, key), parts)
    else:
        compressed = memoryview(zlib.compress(content, level=1))
        yield KeptValue(place=place, parts=_cut(compressed, parts))


def write_copy(store: Database, version: str, hashed: HashedModel, model: Model) -> None:
    """`model` is built from `hashed.saved`, and shows where the readers are."""
    saved = hashed.saved
    description = {
        "name": saved.name,
        "settings": saved.settings,
        "report": saved.report,
        "values": saved.values,
    }
    parts = dict(hashed.parts)
    tensors = dict(hashed.tensors)
    ids_by_tensor = _reader_ids(model)
    without_ids = description
    for name, ids in ids_by_tensor.items():
        place = next(_places_of(ids, description))
        without_ids = _with_none_at(place, without_ids)
        unknown_reader = _cut(_bytes_of(saved.tensors[name][:FIRST_KNOWN_ROW]), parts)
        tensors[name] = tensors[name].model_copy(update={"parts": unknown_reader, "ids_at": place})
    values = list(_cut_value(without_ids, ("model",), parts))

    hashes = [part for kept in values for part in kept.parts]
    hashes += [part for kept in tensors.values() for part in kept.parts]
    writer = CopyWriter(store, version)
    writer.begin(hashed.digest, set(hashes))
    _write_parts(writer, {part_hash: parts[part_hash] for part_hash in hashes}, saved.source)
    for name, ids in ids_by_tensor.items():
        _write_readers(writer, name, saved.tensors[name], ids)
    signals = model.new_signals()
    half_lives = (signals.state.half_lives / HOUR).tolist()
    delay = signals.delay / SECOND
    layout = Layout(values=values, tensors=tensors, half_lives=half_lives, delay=delay)
    writer.finish(layout.model_dump_json())


def _reader_ids(model: Model) -> dict[str, list[str]]:
    """By the name of each table of readers."""
    names = {id(tensor): name for name, tensor in distinct_weights(model).items()}
    return {names[id(readers.table.weight)]: readers.ids for readers in reader_embeddings(model)}


def _places_of(wanted: object, values: JsonObject) -> Iterator[Place]:
    for key, value in values.items():
        if value is wanted:
            yield (key,)
        elif isinstance(value, dict):
            for place in _places_of(wanted, value):
                yield (key, *place)


def _with_none_at(place: Place, values: JsonObject) -> JsonObject:
    key = place[0]
    if len(place) == 1:
        return values | {key: None}
    return values | {key: _with_none_at(place[1:], values[key])}


def _write_parts(writer: CopyWriter, parts: Parts, source: str) -> None:
    for hashes in _in_writes(parts):
        # Asked anew each time, since other workers may be writing the same.
        contents = {part_hash: bytes(parts[part_hash]) for part_hash in writer.missing(hashes)}
        if any(_hash(content) != part_hash for part_hash, content in contents.items()):
            raise UserError(f"{source} was written to while it was being read. Try again.")
        if contents:
            writer.add_parts(contents)


def _in_writes(parts: Parts) -> Iterator[list[str]]:
    """The hashes, in groups that one write can take."""
    hashes: list[str] = []
    size = 0
    for part_hash, part in parts.items():
        if size + len(part) > BYTES_PER_WRITE:
            yield hashes
            hashes = []
            size = 0
        hashes.append(part_hash)
        size += len(part)
    yield hashes


def _write_readers(writer: CopyWriter, name: str, table: Tensor, ids: list[str]) -> None:
    content = _bytes_of(table)
    row_bytes = len(content) // len(table)
    rows = []
    for number, id in enumerate(ids, FIRST_KNOWN_ROW):
        vector = content[number * row_bytes : (number + 1) * row_bytes]
        rows.append(ReaderRow(number, id.encode(), bytes(vector)))
        if len(rows) == READERS_PER_WRITE or len(rows) * row_bytes >= BYTES_PER_WRITE:
            writer.add_readers(name, rows)
            rows = []
    writer.add_readers(name, rows)


def read_layout(store: Database, version: str) -> Layout | None:
    """None if the store has no whole copy."""
    layout = copies.read_layout(store, version)
    return None if layout is None else Layout.model_validate_json(layout)


def read_copy(store: Database, version: str) -> SavedModel:
    """An erased reader's place holds no id and a vector of zeros."""
    layout = read_layout(store, version)
    if layout is None:
        raise _just_pruned(version)
    tensors = _KeptTensors(store, version, layout.tensors)
    root: JsonObject = {}
    for value in layout.values:
        compressed = b"".join(_read_parts(store, version, value.parts))
        _put(root, value.place, json.loads(zlib.decompress(compressed)))
    description = root["model"]
    for name, kept in layout.tensors.items():
        if kept.ids_at is not None:
            _put(description, kept.ids_at, tensors.read_readers(name))
    if read_layout(store, version) is None:  # or missing readers would pass for erased
        raise _just_pruned(version)
    return SavedModel(source=f"The store's copy of {version}", tensors=tensors, **description)


def _just_pruned(version: str) -> UserError:
    return UserError(f"The store's copy of {version} has just been pruned. Load its folder again.")


def _put(values: JsonObject, place: Place, value: object) -> None:
    parent = reduce(getitem, place[:-1], values)
    parent[place[-1]] = value


def _read_parts(store: Database, version: str, hashes: list[str]) -> Iterator[bytes]:
    for part_hash in hashes:
        content = copies.read_part(store, part_hash)
        if content is None:
            raise _just_pruned(version)
        yield content


class _KeptTensors(Mapping[str, Tensor]):
    """Reads a tensor when it is asked for, so that a model is never in memory twice."""

    def __init__(self, store: Database, version: str, kept: dict[str, KeptTensor]) -> None:
        self._store = store
        self._version = version
        self._kept = kept
        self._reader_tables: dict[str, Tensor] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._kept)

    def __len__(self) -> int:
        return len(self._kept)

    def __getitem__(self, name: str) -> Tensor:
        if name in self._reader_tables:
            return self._reader_tables[name]
        kept = self._kept[name]
        tensor = torch.zeros(kept.shape, dtype=getattr(torch, kept.dtype))
        unfilled = _bytes_of(tensor)
        for content in _read_parts(self._store, self._version, kept.parts):
            unfilled[: len(content)] = content
            unfilled = unfilled[len(content) :]
        return tensor

    def read_readers(self, name: str) -> list[str]:
        """Fills in a table of readers, and returns their ids."""
        table = self[name]
        content = _bytes_of(table)
        ids = [erased_id(row) for row in range(FIRST_KNOWN_ROW, len(table))]
        for number, id, vector in copies.read_readers(self._store, self._version, name):
            ids[number - FIRST_KNOWN_ROW] = id.decode()
            content[number * len(vector) : (number + 1) * len(vector)] = vector
        self._reader_tables[name] = table
        return ids
