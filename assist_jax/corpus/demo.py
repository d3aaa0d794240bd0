"""A generated corpus for the demo and the tests: template dialogues, with noise in the training labels.

The noise is of the three kinds found in MultiWOZ, and like there it is systematic as well as random. A tracker
shrugs off random noise; what it learns, and what ASSIST can correct, is a habit that the labels repeat.

- missed: a name that the system offered and the user accepted mostly goes unlabelled, and so does "any will do".
- late: a value is labelled one turn after it was said.
- wrong: another value of the slot is labelled.
"""

import random
from dataclasses import dataclass

from assist_jax.dialogue import DONTCARE, Dialogue, State, Turn

ID_PREFIX = "generated-"
SIZES = {"train": 1500, "dev": 300, "test": 300}

_AREAS = ("north", "south", "east", "west", "centre")
_PRICES = ("cheap", "moderate", "expensive")
_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TOWNS = ("ashby", "brindle", "corwick", "dunmoor", "elmstead", "farrow")


@dataclass(frozen=True)
class _Slot:
    values: tuple[str, ...]
    phrases: tuple[str, ...]
    question: str
    optional: bool = False


_AREA = _Slot(_AREAS, ("in the {}", "on the {} side", "somewhere in the {} of town"), "which area suits you ?", True)
_PRICE = _Slot(_PRICES, ("in the {} price range", "that is {}", "with {} prices"), "what is your budget ?", True)
_DOMAINS = {
    "hotel": {
        "area": _AREA,
        "pricerange": _PRICE,
        "stars": _Slot(("2", "3", "4", "5"), ("with {} stars", "rated {} stars"), "how many stars ?", True),
    },
    "restaurant": {
        "area": _AREA,
        "food": _Slot(
            ("italian", "indian", "thai", "french", "greek", "korean"),
            ("serving {} food", "with a {} menu", "that does {} dishes"),
            "what kind of food would you like ?",
            True,
        ),
        "people": _Slot(("2", "3", "4", "5", "6"), ("for {} people", "for a party of {}"), "how many are you ?"),
    },
    "train": {
        "day": _Slot(_DAYS, ("on {}", "for {}", "this {}"), "which day do you travel ?"),
        "departure": _Slot(_TOWNS, ("from {}", "leaving from {}", "out of {}"), "where do you leave from ?"),
        "destination": _Slot(_TOWNS, ("to {}", "going to {}", "arriving in {}"), "where are you going ?"),
    },
}
_NAMES = {
    "hotel": ("willow lodge", "harbour inn", "maple house", "granary rooms", "old mill"),
    "restaurant": ("copper pot", "blue lantern", "fig tree", "salt cellar", "red kettle"),
}
_OPENINGS = ("i need a {}", "i am looking for a {}", "please find me a {}", "can you help me with a {}")
_ANSWERS = ("{} , please .", "i would like one {} .", "{} would be good .")
_INDIFFERENCE = ("any will do .", "it does not matter .", "i have no preference .")
_CORRECTIONS = ("sorry , i meant a {} {} .", "actually , make that a {} {} .")
_OFFERS = ("how about {} ?", "i can recommend {} .", "{} has room for you .")
_ACCEPTANCES = ("that sounds good .", "great , i will take it .", "yes , that one please .")
_REFUSALS = ("no , not that one .", "is there another ?")

# The chance that a label is missed, by how the value came up; then the chances of the other two faults.
_MISSED = {"offered": 0.65, "indifferent": 0.6, "said": 0.03}
_LATE, _WRONG = 0.08, 0.03


@dataclass(frozen=True)
class _Exchange:
    system: str
    user: str
    changes: State
    how: str = "said"


def generate(sizes: dict[str, int] = SIZES, seed: int = 0, noisy: bool = True) -> dict[str, list[Dialogue]]:
    """Generates splits of these `sizes`, with no dialogue twice. `noisy=False` keeps the true training labels."""
    text_rng, noise_rng = random.Random(f"text {seed}"), random.Random(f"noise {seed}")
    seen = set()
    splits: dict[str, list[Dialogue]] = {split: [] for split in sizes}
    for split, dialogues in splits.items():
        while len(dialogues) < sizes[split]:
            script = _script(text_rng)
            text = tuple((exchange.system, exchange.user) for exchange in script)
            if text in seen:
                continue
            seen.add(text)
            changes = _mislabel(script, noise_rng) if noisy and split == "train" else [e.changes for e in script]
            state: State = {}
            turns = []
            for exchange, change in zip(script, changes, strict=True):
                state = state | change
                turns.append(Turn(exchange.system, exchange.user, state))
            dialogues.append(Dialogue(f"{ID_PREFIX}{split}-{len(dialogues):04d}", tuple(turns)))
    return splits


def _script(rng: random.Random) -> list[_Exchange]:
    script: list[_Exchange] = []
    for domain in rng.sample(sorted(_DOMAINS), rng.choice((1, 2))):
        script += _errand(domain, "anything else ?" if script else "", rng)
    return [*script, _Exchange("can i help with anything else ?", "no , thank you . goodbye .", {})]


def _errand(domain: str, greeting: str, rng: random.Random) -> list[_Exchange]:
    slots = _DOMAINS[domain]

    def say(name: str) -> tuple[str, State]:
        value = rng.choice(slots[name].values)
        return rng.choice(slots[name].phrases).format(value), {f"{domain}-{name}": value}

    names = rng.sample(sorted(slots), len(slots))
    upfront = rng.choice((1, 2))
    said = [say(name) for name in names[:upfront]]
    opening = " ".join([rng.choice(_OPENINGS).format(domain), *(phrase for phrase, _ in said), "."])
    script = [_Exchange(greeting, opening, {slot: value for _, change in said for slot, value in change.items()})]
    for name in names[upfront:]:
        question = f"about the {domain} : {slots[name].question}"
        if slots[name].optional and rng.random() < 0.25:
            script.append(_Exchange(question, rng.choice(_INDIFFERENCE), {f"{domain}-{name}": DONTCARE}, "indifferent"))
        else:
            phrase, change = say(name)
            script.append(_Exchange(question, rng.choice(_ANSWERS).format(phrase), change))
    if rng.random() < 0.2:
        phrase, change = say(names[0])
        script.append(_Exchange("let me look .", rng.choice(_CORRECTIONS).format(domain, phrase), change))
    if domain in _NAMES:
        refused, taken = rng.sample(_NAMES[domain], 2)
        if rng.random() < 0.25:
            script.append(_Exchange(rng.choice(_OFFERS).format(refused), rng.choice(_REFUSALS), {}))
        offer = rng.choice(_OFFERS).format(taken)
        script.append(_Exchange(offer, rng.choice(_ACCEPTANCES), {f"{domain}-name": taken}, "offered"))
    return script


def _mislabel(script: list[_Exchange], rng: random.Random) -> list[State]:
    """Returns the changes at each turn as a careless labeller would record them."""
    changes: list[State] = [{} for _ in script]
    for index, exchange in enumerate(script):
        for slot, value in exchange.changes.items():
            if rng.random() < _MISSED[exchange.how]:
                continue
            if rng.random() < _WRONG:
                domain, name = slot.split("-")
                values = _NAMES[domain] if name == "name" else _DOMAINS[domain][name].values
                value = rng.choice([other for other in values if other != value])
            changes[index + (rng.random() < _LATE)][slot] = value
    return changes
