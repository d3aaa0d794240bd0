"""The corpus that the base tracker learns: SGD's training split without its restaurants, and generated dialogues.

Users name their slots in many ways, so each dialogue gets one of three sets of slots:

- *described*, as `Hotels_1-destination`, with a description, and with values as they were said;
- *plain*, as `hotels-destination`, with no description, and with times as `19:00`;
- *bare*, as `destination`, which is the title of a sheet's column.
"""

import random
import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from assist_jax.base.generated import described_slots, generate
from assist_jax.corpus.gaps import labelled_part, with_gaps_of
from assist_jax.corpus.noise import LATE, MISSED, REWORDED, WRONG, Noise, values_of
from assist_jax.corpus.prepared import NOISY_DEV, save_prepared
from assist_jax.corpus.schema import build_schema, service_of
from assist_jax.corpus.schema_files import About
from assist_jax.dialogue import Dialogue, Turn, labelled_pairs
from assist_jax.errors import UserError
from assist_jax.preparing import load_corpus
from assist_jax.text.phrases import NUMBER, TIME
from assist_jax.text.value_types import ValueType, phrase_in

_LEFT_OUT = "Restaurants"
_GENERATED_SHARE = 0.7
"""The number of generated dialogues, for each of SGD's."""
_CHECKED_SHARE = 0.12
"""These dialogues form the clean set, on which the tracker learns to correct generated noise."""
_FEW_VALUES = 30
_FAULTS = (MISSED, MISSED, LATE, WRONG, REWORDED)
_NOISES = (Noise(0.05, _FAULTS, 0.01), Noise(0.15, _FAULTS, 0.03), Noise(0.3, _FAULTS, 0.05))
_LAST_STATE_ONLY = Dialogue("", (Turn(state={}),))
_CLOCK = ValueType(TIME, "{hour:02}:{minute:02}", range(8))


def write_base_corpus(sgd: str, out: Path, overwrite: bool = False) -> None:
    """Writes the corpus as a prepared folder, given the path of Schema-Guided Dialogue."""
    source, rng = load_corpus(sgd), random.Random("base")
    public = [d for d in source.splits["train"] if not any(name.startswith(_LEFT_OUT) for name in _services(d))]
    if not (public and source.schema.about):
        raise UserError(f"--input={sgd} has no services with descriptions; give Schema-Guided Dialogue")
    about = {**source.schema.about, **described_slots()}
    dialogues = [_renamed(own, about, rng) for own in (*public, *generate(round(_GENERATED_SHARE * len(public))))]
    rng.shuffle(dialogues)
    count = max(2, round(_CHECKED_SHARE * len(dialogues)))
    train, clean = dialogues[count:], dialogues[:count]
    values = values_of(clean)
    noisy = [_spoiled(dialogue, values, rng) for dialogue in clean]
    schema = build_schema(train, labelled_pairs(clean), "train_dev", {})
    # A step scores the candidates of all slots that are not declared open, which for so many names would be slow.
    about = {slot: About(is_open=True) for slot, own in schema.values.items() if len(own) > _FEW_VALUES} | about
    schema = replace(schema, about={slot: about[slot] for slot in schema.slots if slot in about})
    save_prepared(out, {"train": train, "dev": clean, NOISY_DEV: noisy}, schema, overwrite)


def _spoiled(dialogue: Dialogue, values: Mapping[str, list[str]], rng: random.Random) -> Dialogue:
    """Returns a dialogue with noisy labels, which now and then are only guessed from its last state."""
    own = {slot: values[slot] for slot in values if service_of(slot) in _services(dialogue)}
    noisy = rng.choice(_NOISES).added_to(dialogue, own)
    return labelled_part(with_gaps_of(noisy, _LAST_STATE_ONLY)) if rng.random() < 0.2 else noisy


def _services(dialogue: Dialogue) -> list[str]:
    return sorted({name for turn in dialogue.turns for name in turn.services or ()})


def _renamed(dialogue: Dialogue, about: Mapping[str, About], rng: random.Random) -> Dialogue:
    """Returns a dialogue with one of the three sets of slots."""
    services = _services(dialogue)
    style = "bare" if len(services) == 1 and rng.random() < 0.5 else rng.choice(("described", "plain", "plain"))
    if style == "described":
        return dialogue
    names = {slot: _name(slot, style) for slot in about if service_of(slot) in services}
    scope = tuple(sorted(set(map(service_of, names.values()))))
    cased = str.lower if rng.random() < 0.3 else str

    def turn(old: Turn) -> Turn:
        spellings = {slot: (old.alternatives or {}).get(slot, (value,)) for slot, value in (old.state or {}).items()}
        own = {
            names[slot]: tuple(dict.fromkeys(_written(slot, value) if style == "plain" else value for value in values))
            for slot, values in spellings.items()
        }
        several = {slot: values for slot, values in own.items() if len(values) > 1}
        state = {slot: values[0] for slot, values in own.items()}
        return Turn(cased(old.system), cased(old.user), state, several or None, services=scope)

    return replace(dialogue, turns=tuple(map(turn, dialogue.turns)))


def _name(slot: str, style: str) -> str:
    service, _, name = slot.partition("-")
    if style == "bare":
        return name
    # SGD's services of one domain have other slots, so each needs a name of its own.
    domain, number = re.fullmatch(r"(.*?)(?:_(\d))?", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", service).lower()).groups()  # type: ignore[union-attr]
    domain = {"1": domain.removesuffix("s") + " finder", "2": domain, "3": f"{domain} booking"}.get(
        number, f"my {domain}"
    )
    return f"{domain}-{name.replace('_', ' ')}"


def _written(slot: str, value: str) -> str:
    """Returns a value as a corpus would have it that writes each in one way."""
    if slot.endswith(("time", "_at", "_by")) and (time := phrase_in(value, TIME)):
        return _CLOCK.written(time, value)
    if (number := phrase_in(value, NUMBER)) and (number.start, number.end) == (0, len(value)):
        return str(number.meaning)
    return {"True": "yes", "False": "no"}.get(value, value)
