"""What the tests of the read-once tracker share."""

import random
from dataclasses import replace
from itertools import product
from unittest import mock

import jax
import numpy as np
from flax import nnx

from assist_jax.dialogue import Dialogue, Turn
from assist_jax.nn.dropout import NO_DROPOUT
from assist_jax.trackers.interface import tokenize
from assist_jax.trackers.read_once import inputs, network
from assist_jax.training.batches import training_set

CHATTER = " We are coming for a family reunion and everybody is looking forward to it."
SYLLABLES = ["".join(letters) for letters in product("bdk", "aiu", "dmn")]


def name_of(rng):
    """Its words are few, so that an untrained encoder's vocabulary has those of a new name too."""
    return " ".join(rng.choices(SYLLABLES, k=rng.randint(2, 4))).title()


def rare_name_of(rng):
    """Few other names share its words, so training replaces them. It keeps those of `name_of`, which are usual."""
    return " ".join("".join(rng.choices(SYLLABLES, k=2)) for _ in range(rng.randint(2, 3))).title()


def booking(number, naming=name_of):
    """The user names a hotel, or takes the one that was offered a turn before, and then orders a taxi to it."""
    rng = random.Random(number)
    name, area = naming(rng), rng.choice(["north", "south"])
    state = {"hotel-area": area}
    turns = [Turn("", f"i need a hotel in the {area}" + ("" if number % 5 else "." + CHATTER * 2), state)]
    if number % 2:
        turns += [Turn(f"i suggest {name} then", "is it quiet", state)]
        turns += [Turn("it is", "book it", state := state | {"hotel-name": name})]
    else:
        turns += [Turn("which one", f"book {name} please", state := state | {"hotel-name": name})]
    return Dialogue(str(number), (*turns, Turn("done", "a taxi there", state | {"taxi-destination": name})))


def counted(model, dialogues):
    """Returns the model with the counts that a run on these dialogues would give it."""
    schema = model.architecture.spec.copying.fit_schema(model.inputs, dialogues, tokenize(model.inputs, dialogues))
    return replace(model, schema=schema)


def confidences(dialogues):
    return [[dict(turn.confidence) for turn in dialogue.turns] for dialogue in dialogues]


def whole_epoch(model, examples, batch_size=1000):
    """Returns all the rows of an epoch as one batch, in which each piece has its `number`."""
    numbered = examples.with_turn_fields(number=np.arange(len(examples)))
    packer = model.architecture.spec.packer(numbered, batch_size, None, 0)
    return packer.build(packer.plan(), replace(packer.layout, rows=len(packer.plan())))


def training_shares(model, dialogues, tokens=None):
    """Returns the probability that the loss on the state gives each labelled value, in the form of `confidences`."""
    with mock.patch.object(inputs, "_left_out", lambda mentions, *_: mentions):  # A rollout takes all the counts.
        examples = training_set(model.inputs, dialogues, tokens or tokenize(model.inputs, dialogues)).examples
    batch, graph = whole_epoch(model, examples), model.architecture.split()[0]
    with mock.patch.object(network, "FINDING_WEIGHT", 0):
        losses = jax.jit(lambda p, b, c: nnx.merge(graph, p).slot_losses(b, c, NO_DROPOUT))
        losses = np.asarray(losses(model.params, batch, model.constants))[batch["real"]][:, 0]
    rows = (dict(zip(model.schema.slots, own, strict=True)) for own in losses[batch["number"][batch["real"]].argsort()])
    return [[{s: np.exp(-row[s]) for s in own} for own, row in zip(d.states, rows, strict=False)] for d in dialogues]
