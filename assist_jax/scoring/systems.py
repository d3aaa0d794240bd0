"""Each tracker's predictions, matched with the gold and scored, and several trackers side by side."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from assist_jax.config import METRICS, ScoringConfig
from assist_jax.console import log
from assist_jax.corpus import multiwoz
from assist_jax.corpus.files import lists
from assist_jax.corpus.files.notes import Tidying
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.near_values import usual_slots
from assist_jax.dialogue import NONE
from assist_jax.errors import UserError, some
from assist_jax.options import TableOptions
from assist_jax.scoring import scores
from assist_jax.scoring.comparison import Comparison
from assist_jax.scoring.footing import Footing
from assist_jax.scoring.frames import frame_scores
from assist_jax.scoring.matching import SlotNames, align, index_ids
from assist_jax.scoring.metrics import Sums
from assist_jax.scoring.prediction_files import StateFile, read_states
from assist_jax.scoring.scores import Bootstrap, Scores, breakdowns, measure
from assist_jax.scoring.states import States
from assist_jax.scoring.values import Spelling

_NOTICEABLE_JGA = 1.0


class System:
    """One tracker's scores, with an account of all that was done to the files to get them.

    Args:
        name: What the tables call it.
        file: Its predictions.
        gold: What `gold_of` returns for the file with the true states.
        config: The flags that say how states are compared.
        fga_lambda: The lambda of flexible goal accuracy.
    """

    def __init__(
        self, name: str, file: StateFile, gold: StateFile, config: ScoringConfig, fga_lambda: float = 0.5
    ) -> None:
        self._footing = footing = Footing(gold, file, config)
        self.gold, self._file = replace(gold, states=footing.gold), replace(file, states=footing.predicted)
        self.name, self._config, self._fga_lambda, self._spelling = name, config, fga_lambda, footing.spelling
        schema = gold.slots or _infer_schema(footing.gold, footing.spelling)
        self._names = SlotNames(schema, footing.spelling.multiwoz or Tidying.MULTIWOZ in footing.spelling.rules)
        self._alignment = align(footing.gold, footing.predicted, file.name, config.missing_as_empty)
        rows = self._alignment.rows
        self.comparison = Comparison(footing.gold, footing.predicted, schema, footing.spelling, rows, self._names)
        if footing.doubt:
            other = Comparison(*footing.as_spellings, schema, footing.spelling, rows, self._names)
            if not all(map(np.array_equal, _right_cells(other), _right_cells(self.comparison))):
                raise lists.refusal(*footing.doubt)

    @cached_property
    def scores(self) -> Scores:
        """The sums from which every score follows."""
        return measure(self.comparison, self._config.num_slots or len(self.comparison.schema), self._fga_lambda)

    @cached_property
    def bootstrap(self) -> Bootstrap:
        """The scores of resampled dialogues."""
        return Bootstrap(self.scores)

    @cached_property
    def _unknown(self) -> list[str]:
        """The slots outside the schema that the tracker fills."""
        counts, known = self.scores.by_slot["predicted_pairs"], len(self.comparison.schema)
        return [slot for column, slot in enumerate(self.comparison.slots) if column >= known and counts[column]]

    @cached_property
    def per_dialogue(self) -> Sums:
        """Every metric and trait for each of the gold's dialogues."""
        return scores.per_dialogue(self.scores)

    @cached_property
    def report(self) -> dict[str, Any]:
        """All scores and findings, as `score --json` prints them."""
        first, second = self._config.compared
        comparison, services, rows = self.comparison, self.gold.services, self._alignment.rows
        frames = frame_scores(self.gold.states, self._file.states, services, rows, self._names)
        return {
            **self.scores.summary(),
            "intervals": self.bootstrap.intervals(),
            "predictions": self._file.name,
            "layout": self._file.layout,
            "gold": self.gold.name,
            "num_slots": self.scores.num_slots,
            "fga_lambda": self._fga_lambda,
            **{flag: getattr(self._config, flag) for flag in ("as_typed", "lenient", "missing_as_empty")},
            "only_last_turns": self._footing.only_last_turns,
            "normalised": {
                "values": {
                    rule: {"cells": cells, "example": list(comparison.examples[rule])}
                    for rule, cells in comparison.normalised.items()
                },
                "slots": self._names.renamed,
                "ids": self._alignment.respelled_ids,
                "left_out_slots": self._footing.left_out,
            },
            "fields": self._file.fields,
            "unknown_slots": self._unknown,
            "left_out": self._alignment.left_out,
            "missing": self._alignment.missing,
            **breakdowns(comparison, self.scores, self._fga_lambda),
            **({"frames": frames} if frames else {}),
            "compared": [first, second],
            "correlations": scores.correlations(self.per_dialogue, first, second),
            "disagreements": scores.disagreements(self.per_dialogue, self.gold.states.ids, first, second),
        }

    def notes(self) -> list[str]:
        """Returns lines that say what was read and normalised."""
        comparison, renamed = self.comparison, self._names.renamed
        notes = [f"{self._file.layout} layout, scored against {self.gold.name} over {self.scores.num_slots} slots"]
        if self._file.fields:
            notes.append(f"read with {self._file.fields}")
        if self._alignment.respelled_ids:
            notes.append(f"{self._alignment.respelled_ids} id(s) matched apart from letter case and .json")
        if renamed:
            notes.append(f"{len(renamed)} slot name(s) matched: {some((f'{a} as {b}' for a, b in renamed.items()), 3)}")
        for rule, cells in comparison.normalised.items():
            typed, normal = comparison.examples[rule]
            notes.append(f"normalised {cells} value(s), {rule}: {typed!r} as {normal!r}")
        return notes

    def warnings(self) -> list[str]:
        """Returns lines that say what did not match, and whether `--lenient` would change much."""
        findings = {
            "predicted dialogue(s) that the gold lacks are left out": self._alignment.left_out,
            "missing dialogue(s) or turn(s) are scored as empty": self._alignment.missing,
            "predicted slot(s) that the schema lacks count as errors": self._unknown,
            "slot(s) or column(s) that reading leaves out are scored on neither side": self._footing.left_out,
        }
        warnings = [f"{len(names)} {finding}: {some(names)}" for finding, names in findings.items() if names]
        if not self.scores.by_dialogue["gold_pairs"].any():
            warnings.append(f"{self.gold.name} fills no slot in any turn, so the scores say nothing about tracking")
        if self.gold.states.services and not self.gold.services:
            warnings.append(
                f"the accuracy by frames is not given, since no schema.json beside {self.gold.name} says which slots "
                "are categorical"
            )
        return warnings + self._lenient_hint()

    def _lenient_hint(self) -> list[str]:
        """Returns a warning if spellings alone cost the tracker a noticeable part of its JGA."""
        right, turns = (self.scores.by_dialogue[name].sum() for name in ("jga", "turns"))
        if self._config.lenient or self._config.as_typed or right == turns:
            return []
        strict, spelling = self.comparison, replace(self._spelling, lenient=True)
        lenient = Comparison(strict.gold, strict.predicted, strict.schema, spelling, self._alignment.rows, self._names)
        forgiven = sum(int((block.gold == block.predicted).all(axis=1).sum()) for block in lenient.blocks())
        before, after = 100 * right / turns, 100 * forgiven / turns
        hint = f"some errors are only spellings: JGA is {before:.2f}, and with --lenient it would be {after:.2f}"
        return [hint] if after - before >= _NOTICEABLE_JGA else []


def score_files(
    paths: Sequence[Path | Source],
    gold_path: Path | Source | None,
    config: ScoringConfig,
    split: str = "test",
    fga_lambda: float = 0.5,
    keep_text: bool = False,
    options: TableOptions | None = None,
) -> list[System]:
    """Scores each file, and logs how it was read and matched.

    Args:
        paths: The files of predictions.
        gold_path: The gold. Without it, a file is scored against its own gold, or else the first among the files.
        config: The flags that say how states are compared.
        split: The split to take from a corpus that holds several.
        fga_lambda: The lambda of flexible goal accuracy.
        keep_text: Whether to keep what was said too, for a report.
        options: The flags that say how files are read.
    """
    files = [read_states(path, split, keep_text, options, merges=False) for path in paths]
    own = [gold_of(file) if file.gold and not gold_path else None for file in files]
    given = gold_of(read_states(gold_path, split, keep_text, options, merges=False)) if gold_path else None
    systems = []
    for name, file, own_gold in zip(_short_names(paths), files, own, strict=True):
        gold = given or own_gold or next(filter(None, own), None)
        if gold is None:
            raise UserError(
                f"{file.name} holds no gold states; give them with --gold=PATH, or their field with --columns=gold=NAME"
            )
        systems.append(System(name, file, gold, config, fga_lambda))
        for note in systems[-1].notes():
            log.info(f"{name}: {note}")
        for warning in systems[-1].warnings():
            log.warning(f"{name}: {warning}")
    return systems


def gold_of(file: StateFile) -> StateFile:
    """Returns a file with its gold for its `states`, if it has both, and without the dialogues that have no turns."""
    states = file.gold or file.states
    index_ids(states, file.name)
    if hollow := [dialogue for dialogue, length in zip(states.ids, states.lengths, strict=True) if not length]:
        log.warning(f"{file.name}: {len(hollow)} dialogue(s) without gold states are left out: {some(hollow)}")
        states.drop_empty()
    states.texts = states.texts or file.states.texts
    return replace(file, states=states)


def _right_cells(comparison: Comparison) -> Iterator[np.ndarray]:
    return (block.gold == block.predicted for block in comparison.blocks())


def _infer_schema(gold: States, spelling: Spelling) -> list[str]:
    """Returns the slots that the gold fills, and for MultiWOZ all of its 30 under their usual names."""
    filled = {slot for slot, texts in gold.pairs if any(spelling.normalise(slot, text)[0] != NONE for text in texts)}
    if Tidying.NEAR_VALUES in spelling.rules:
        filled = set(usual_slots(sorted(filled), ({slot for slot, _ in turn} for turn in gold.turns())).values())
    if not spelling.multiwoz:
        return sorted(filled)
    return [*multiwoz.SLOTS, *sorted(slot for slot in filled if multiwoz.standard_slot(slot) is None)]


def _short_names(paths: Sequence[Path | Source]) -> list[str]:
    """Returns the files' names without their endings, or their whole paths where those would be the same."""
    stems = [path.stem if isinstance(path, Path) else path.name.strip("<>") for path in paths]
    names = [stem if stems.count(stem) == 1 else str(path) for stem, path in zip(stems, paths, strict=True)]
    return [name if names.count(name) == 1 else f"{name} ({number})" for number, name in enumerate(names, start=1)]


def leaderboard(systems: Sequence[System]) -> dict[str, Any]:
    """Returns every system's report, with the best JGA first, and a paired test of each two systems."""
    systems = sorted(systems, key=lambda system: -system.report["jga"])
    paired, disputed = [], []
    for first, second in combinations(systems, 2):
        if not _same_gold(first, second):
            log.warning(
                f"{first.name} and {second.name} hold different gold, so they are not compared; give one --gold"
            )
            continue
        gains = {metric: first.bootstrap.gain_over(second.bootstrap, metric) for metric in METRICS}
        paired.append({"first": first.name, "second": second.name, **gains})
        ahead, behind = ([m for m in METRICS if sign * (gains[m]["gain"] or 0) > 0] for sign in (1, -1))
        if ahead and behind:
            disputed.append({"first": first.name, "second": second.name, "first_ahead": ahead, "second_ahead": behind})
    ranks = {}
    for metric in METRICS:
        values = {system.name: system.report[metric] for system in systems if system.report[metric] is not None}
        ranks[metric] = {name: 1 + sum(other > value for other in values.values()) for name, value in values.items()}
    reports = {system.name: system.report for system in systems}
    return {"systems": reports, "ranks": ranks, "paired": paired, "rank_disagreements": disputed}


def _same_gold(first: System, second: System) -> bool:
    a, b = first.gold.states, second.gold.states
    if a is b:
        return True
    if (a.ids, a.lengths, a.sizes) != (b.ids, b.lengths, b.sizes):
        return False
    numbers = {pair: number for number, pair in enumerate({*a.pairs, *b.pairs})}
    turn = np.repeat(np.arange(len(a.sizes)), a.sizes) * len(numbers)
    ours, theirs = (np.sort(turn + np.array([numbers[pair] for pair in s.pairs])[np.asarray(s.cells)]) for s in (a, b))
    return np.array_equal(ours, theirs)
