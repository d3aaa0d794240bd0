"""The copying tracker's predictor, which packs dialogues by their services, and turns value ids back into text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from assist_jax.batching.examples import Arrays, Examples
from assist_jax.batching.packing import Layout
from assist_jax.corpus.dialogue import State, Turn
from assist_jax.earlier.copying.inputs import CopyingInputs, CopyingTurn
from assist_jax.earlier.copying.rollout import empty_memory, rollout_step
from assist_jax.earlier.copying.rows import slot_limit, with_row_slots
from assist_jax.earlier.copying.value_ids import EMPTY, running_hashes, span_ids
from assist_jax.earlier.copying.words import BEGINS, ENDS, Utterance
from assist_jax.earlier.read_once.predictor import ReadOncePredictor
from assist_jax.trackers.predictor import UNLIKELY, History, Reading
from assist_jax.trackers.read_once.blocks import BlockPlan, Limit, build_blocks

_ROW_SLOTS = 48
"""The slots of a packed row, if every dialogue has this few. Any other row, and a live turn, has all the slots."""


class CopyingPredictor(ReadOncePredictor):
    """Tracks as `ReadOncePredictor` does, with values that need not be candidates."""

    inputs: CopyingInputs  # type: ignore[assignment]
    _make_step = staticmethod(rollout_step)

    def warm_up(self) -> None:
        """Compiles every shape of batch now."""
        super().warm_up()
        self._read_packed([History(self.inputs.tokenize([Turn(services=())]))])

    def _memory(self, rows: int, packed: Examples | None = None) -> Any:
        return empty_memory(self.params, self._row_slots(packed) if packed else len(self.slots), rows)

    def _limit(self, examples: Examples) -> Limit | None:
        return slot_limit(examples, self._row_slots(examples))

    def _row_slots(self, examples: Examples) -> int:
        are_few = (examples.per_turn["scope"] > 0).sum(1).max() <= _ROW_SLOTS
        return min(_ROW_SLOTS, len(self.slots)) if are_few else len(self.slots)

    def _given(self, states: Sequence[State | None]) -> Arrays:
        given = self.inputs.ids([state or {} for state in states])
        return {"given": given, "is_given": np.array([state is not None for state in states])}

    def _batch(self, examples: Examples, plan: BlockPlan, layout: Layout, memory: Any) -> Arrays:
        return with_row_slots(build_blocks(examples, plan, layout), examples, memory.previous.shape[1])

    def _readings(self, history: History, ranked: np.ndarray, probabilities: np.ndarray) -> list[Reading]:
        readings, first = [Reading({}, {}, {}) for _ in ranked], len(history.states)
        before = history.states[-1] or {} if first else {}
        texts = {(slot, self.inputs.entries.id_of(slot, value)): value for slot, value in before.items()}

        def text(turn: int, slot: str, number: int) -> str | None:
            if number != EMPTY and (slot, number) not in texts:
                texts[slot, number] = self._text(slot, number, history.tokens[: first + turn + 1], texts)
            return texts.get((slot, number))

        listed = np.nonzero((ranked[..., 0] != EMPTY) | (probabilities[..., 1:] >= UNLIKELY).any(-1))
        columns = (x.tolist() for x in (*listed, ranked[listed], probabilities[listed]))
        for turn, column, ids, shares in zip(*columns, strict=True):
            reading, slot = readings[turn], self.slots[column]
            if value := text(turn, slot, ids[0]):
                reading.state[slot], reading.confidence[slot] = value, min(shares[0], 1.0)
            if self.ranked:
                likely = zip(ids, [shares[0], *(share for share in shares[1:] if share >= UNLIKELY)], strict=False)
                found = [(text(turn, slot, number), min(share, 1.0)) for number, share in likely]
                reading.rankings[slot] = [pair for pair in found if pair[0] != ""]
        return readings

    def _text(self, slot: str, number: int, turns: Sequence[CopyingTurn], held: dict[tuple[str, int], str]) -> str:
        """Returns a value as a catalogue, the slot's candidates, another slot or the latest speaker has written it."""
        return (
            next((turn.spellings[slot, number] for turn in reversed(turns) if (slot, number) in turn.spellings), "")
            or self.inputs.entries.candidate(slot, number)
            or next((value for (_, own), value in held.items() if own == number), "")
            or next(filter(None, (_passage(said, number) for turn in reversed(turns) for said in turn.said[::-1])), "")
        )


def _passage(said: Utterance, number: int) -> str:
    """Returns the last span that has this id as it was written, or an empty string."""
    edges, sizes = said.rows[:, 1], said.rows[:, 2]
    before, after, scale = running_hashes(said.letters, sizes.cumsum() - sizes, sizes.cumsum()).values()
    is_span = (edges & BEGINS > 0)[:, None] & (edges & ENDS > 0)
    found = np.argwhere(np.triu(is_span & (span_ids(before[:, None], after, scale[:, None]) == number)))
    return said.passage(*found[-1]) if len(found) else ""
