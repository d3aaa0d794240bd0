"""Tracks dialogues with a folder that `assist-jax export` wrote. It needs no JAX."""

import json
import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

from assist_jax.dialogue import NONE, canonical_value
from assist_jax.text.tokenizer import Tokenizer
from assist_jax.text.value_types import ValueType
from assist_jax.text.words import ValueIndex
from assist_jax.trackers.read_once.turns import ReadTurn, TurnReader, most_mentions, ranking
from assist_jax.trackers.read_once.value_ids import EMPTY

CATALOGUE = "catalogue.json"
"""The file of the catalogue that `export` was given, if it was given one."""
_SHAPE = 'write {"slot": ["value", ...]}'
_NO_MENTION = (0, 0, -1, 0, 0, 0)

Memory = dict[str, np.ndarray]
"""All that a dialogue carries from one turn to the next: the graph's arrays, and the text of the few values in them."""


class Reading(NamedTuple):
    """What the tracker predicts for one turn."""

    state: dict[str, str]
    """The filled slots."""
    confidence: dict[str, float]
    """The probability of each value in `state`, given the state before it."""
    rankings: dict[str, list[tuple[str | None, float]]]
    """Every slot's likeliest values with their probabilities, the best first. None is the empty slot."""
    is_cut: bool
    """Always False, since a turn that is too long for the encoder is read in pieces."""
    memory: Memory
    """What to pass with the dialogue's next turn."""


class Catalogue(ValueIndex):
    """Values for some slots, indexed by their words. One object serves any number of turns and trackers.

    Args:
        values: The values of each slot, or a JSON file that holds them. Of two spellings of one, the first is used.
    """

    def __init__(self, values: Mapping[str, Collection[str]] | str | os.PathLike[str]) -> None:
        super().__init__()
        if isinstance(values, str | os.PathLike):
            values = json.loads(Path(values).read_bytes(), parse_int=str, parse_float=str)
        if not isinstance(values, Mapping):
            raise ValueError(f"the catalogue does not list slots; {_SHAPE}")
        self.slots = tuple(slot.strip() for slot in values)
        for slot, own in zip(self.slots, values.values(), strict=True):
            is_list = isinstance(own, Collection) and not isinstance(own, str | Mapping)
            if not is_list or not all(isinstance(value, str) for value in own):
                raise ValueError(f"the catalogue's values of {slot} are not a list of texts; {_SHAPE}")
            for value in map(canonical_value, own):
                if value != NONE:
                    self.add(slot, value)


CatalogueLike = Catalogue | Mapping[str, Collection[str]] | str | os.PathLike[str]


class OnnxTracker:
    """An exported tracker. It keeps nothing between calls, so one serves any number of dialogues.

    Args:
        folder: The exported folder.
        catalogue: Values that join the candidates in every dialogue, in place of the folder's own catalogue.
        **options: Further arguments of `onnxruntime.InferenceSession`, such as `providers` or `sess_options`.
    """

    def __init__(self, folder: str | os.PathLike[str], catalogue: CatalogueLike | None = None, **options: Any) -> None:
        folder = Path(folder)
        settings = json.loads((folder / "export.json").read_bytes())
        if settings["format_version"] != 2:
            raise ValueError(f"{folder} has format version {settings['format_version']}; use the code that is in it")
        self.slots: dict[str, list[str]] = settings["slots"]
        self._services: list[str] = settings["services"]
        if catalogue is None and CATALOGUE in settings["files"]:
            catalogue = folder / CATALOGUE
        self._catalogues = self._checked(catalogue)
        tokenizer = Tokenizer.from_json((folder / "tokenizer.json").read_text(encoding="utf-8"))
        types = {slot: ValueType(**own) for slot, own in settings["types"].items()}
        reading = (settings[name] for name in ("slots", "counts", "max_length", "multiwoz_text"))
        kinds = {"types": types, "closed": settings["closed"], "declared_open": settings["declared_open"]}
        self._reader = TurnReader(tokenizer, *reading, **kinds)
        self._session = onnxruntime.InferenceSession(str(folder / "model.onnx"), **options)
        with np.load(folder / "empty_memory.npz") as arrays:
            self._empty: Memory = dict(arrays)

    def step(
        self,
        system: str,
        user: str,
        memory: Memory | None = None,
        *,
        catalogue: CatalogueLike | None = None,
        services: Sequence[str] | None = None,
    ) -> Reading:
        """Tracks one turn.

        Args:
            system: What the system said, which may be empty.
            user: The user's reply.
            memory: That of the dialogue's last reading. A first turn has none.
            catalogue: Further values for this turn. To index a large one only once, give a `Catalogue`.
            services: The services or domains that the turn is about. The slots of any other keep their values.
        """
        # Half a surrogate pair, as from an emoji cut in two, is not text that a tokenizer takes.
        system, user = (text.encode(errors="ignore").decode() for text in (system, user))
        (turn,) = self._reader.read([(system, user)], (*self._checked(catalogue), *self._catalogues))
        memory, is_active = memory or self._empty, self._active(services)
        carried, outputs = {name: memory[name] for name in self._empty}, [f"next_{name}" for name in self._empty]
        for piece in self._pieces(turn):
            given = piece | carried | {"is_active": is_active}
            ids, shares, *arrays = self._session.run(["ids", "probabilities", *outputs], given)
            carried = dict(zip(self._empty, arrays, strict=True))

        # The graph knows values by their ids, so their text is kept for as long as its memory may offer them.
        offered = {*carried["past_offers_ids"].ravel().tolist(), *carried["previous"].ravel().tolist()}
        said = dict(_pairs(memory, "said")) | self._reader.spelled(turn, offered.union(ids.ravel().tolist()))
        before = dict(_pairs(memory, "state"))

        def text(slot: str, n: int) -> str | None:
            return None if n == EMPTY else self._reader.written(slot, n, before, [said.get(n)], turn.catalogues)

        rankings = {
            slot: [(text(slot, n), min(p, 1.0)) for n, p in zip(*own, strict=True) if p > 0]
            for slot, *own in zip(self.slots, ids.tolist(), shares.tolist(), strict=True)
        }
        state = {slot: value for slot, ((value, _), *_) in rankings.items() if value is not None}
        confidence = {slot: rankings[slot][0][1] for slot in state}
        carried |= _arrays("said", {n: said[n] for n in said if n in offered}) | _arrays("state", state)
        return Reading(state, confidence, {slot: ranking(own) for slot, own in rankings.items()}, False, carried)

    def _pieces(self, turn: ReadTurn) -> Iterator[dict[str, np.ndarray]]:
        """Yields the graph's inputs for each piece of a turn."""
        tokens, mentions = self._reader.token_arrays([turn]), self._reader.mention_rows(turn)
        ends = np.cumsum(turn.pieces).tolist()
        for start, end in zip([0, *ends], ends, strict=False):
            own = [(first - start, last - start, *rest) for first, last, *rest in mentions if start <= first < end]
            padded = np.full((most_mentions(len(self.slots)), len(_NO_MENTION)), _NO_MENTION, np.int32)
            if own:
                padded[: len(own)] = sorted(own, key=lambda mention: mention[0])
            piece = {name: np.ascontiguousarray(values[start:end]) for name, values in tokens.items()}
            yield piece | {"mentions": padded, "is_last": np.array([end == ends[-1]])}

    def _active(self, services: Sequence[str] | None) -> np.ndarray:
        """Returns which slots belong to these services."""
        named = {services} if isinstance(services, str) else set(self._services if services is None else services)
        if unknown := sorted(named.difference(self._services)):
            raise ValueError(f"this tracker has no slot of the service {unknown[0]}")
        return np.array([service in named for service in self._services])

    def _checked(self, given: CatalogueLike | None) -> tuple[Catalogue, ...]:
        """Returns the catalogue, if one is given, after checking that the tracker has its slots."""
        if given is None:
            return ()
        catalogue = given if isinstance(given, Catalogue) else Catalogue(given)
        if unknown := [slot for slot in catalogue.slots if slot not in self.slots]:
            raise ValueError(f"the catalogue names {unknown[0]}, and this tracker has no such slot")
        return (catalogue,)


def _arrays(name: str, texts: Mapping[Any, str]) -> Memory:
    """Returns a dict as two arrays, so that `np.savez` can store a whole memory."""
    return {f"{name}_keys": np.array(list(texts)), f"{name}_texts": np.array(list(texts.values()), str)}


def _pairs(memory: Memory, name: str) -> Iterator[tuple[Any, str]]:
    """Yields the items of the dict that `_arrays` put into a memory. An empty memory has none."""
    if f"{name}_keys" in memory:
        yield from zip(memory[f"{name}_keys"].tolist(), memory[f"{name}_texts"].tolist(), strict=True)
