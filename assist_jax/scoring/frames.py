"""Schema-Guided Dialogue's own joint goal accuracy (Rastogi et al., 2020), which is counted a frame at a time.

A frame is one service at one turn. Its score is the product of its slots' scores. A categorical slot scores 0 or 1, and
any other scores the similarity of its value to the nearest of the gold's spellings.
"""

import re
from collections.abc import Callable, Collection, Iterator
from difflib import SequenceMatcher
from functools import lru_cache
from math import prod
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np

from assist_jax.corpus.schema import Schema, service_of
from assist_jax.dialogue import NONE, canonical_value
from assist_jax.scoring.states import States


class Services(NamedTuple):
    """What the scores need to know of a corpus's services."""

    categorical: Collection[str]
    """The slots whose values must match exactly."""
    seen: Collection[str]
    """The services of the training split."""

    @classmethod
    def of(cls, schema: Schema) -> "Services | None":
        """Returns what a schema says of them, or None if it does not say which slots are categorical."""
        if all(about.is_open is None for about in schema.about.values()):
            return None
        return cls({slot for slot, about in schema.about.items() if about.is_open is False}, schema.seen_services)


def frame_scores(
    gold: States,
    predicted: States,
    services: Services | None,
    rows: np.ndarray | None = None,
    rename: Callable[[str], str] = str,
) -> dict[str, Any] | None:
    """Returns the `jga` in percent and the number of `frames`: for `all` services, and for `seen` and `unseen` ones.

    It returns None if the gold's turns name no services, or nothing is known of those. The last two arguments are as
    in `Comparison`.
    """
    if not gold.services or services is None:
        return None
    truths, answers = list(_states(gold, str)), [*_states(predicted, rename), {}]
    scores: dict[str, list[float]] = {"all": [], "seen": [], "unseen": []}
    for turn, names in gold.services.items():
        truth, answer = truths[turn], answers[turn if rows is None else rows[turn]]
        for service in names:
            slots = (slot for slot in truth.keys() | answer.keys() if service_of(slot) == service)
            score = prod(_slot_score(truth.get(s), answer.get(s), s in services.categorical) for s in slots)
            scores["all"].append(score)
            if services.seen:
                scores["seen" if service in services.seen else "unseen"].append(score)
    return {name: {"jga": round(100 * fmean(own), 4), "frames": len(own)} for name, own in scores.items() if own}


@lru_cache(maxsize=2**16)
def similarity(first: str, second: str) -> float:
    """Returns the similarity of two texts in whole percent, from 0 to 1, once each one's words are in sorted order."""
    a, b = (" ".join(sorted(re.findall(r"\w+", re.sub("[\x80-\xff]", "", text).lower()))) for text in (first, second))
    return round(100 * SequenceMatcher(None, a, b).ratio()) / 100


def _slot_score(truth: tuple[str, ...] | None, answer: tuple[str, ...] | None, is_categorical: bool) -> float:
    if not truth or not answer:
        return 0.0
    value = canonical_value(answer[0])
    if is_categorical:
        return float(canonical_value(truth[0]).lower() == value.lower())
    return max(similarity(canonical_value(spelling), value) for spelling in truth)


def _states(states: States, rename: Callable[[str], str]) -> Iterator[dict[str, tuple[str, ...]]]:
    names = {slot: rename(slot) for slot in states.slots}
    for pairs in states.turns():
        yield {names[slot]: own for slot, own in pairs if own and canonical_value(own[0]) != NONE}
