"""Shows a corrector the labels that dialogues had before anyone checked them. Any other tracker is shown nothing."""

from collections.abc import Sequence

from assist_jax.corpus.dialogue import Dialogue
from assist_jax.runs.run import Run
from assist_jax.trackers.interface import Tokens
from assist_jax.trackers.model import Model
from assist_jax.trackers.predictor import Predictor


def shown(model: Model | Predictor, noisy: Sequence[Dialogue], tokens: Tokens) -> Tokens:
    """Returns the tokens of some noisy dialogues, with their own labels added if the model is a corrector."""
    show = model.architecture.spec.show_labels
    return show(model.inputs, tokens, noisy) if show else tokens


def shown_clean(run: Run, model: Model, clean: Sequence[Dialogue], tokens: Tokens) -> Tokens:
    """Does the same for dialogues of dev, with the labels from before their check. One that has none stays as it is."""
    earlier = unchecked_labels(run) if model.architecture.spec.show_labels else {}
    pairs = zip(clean, tokens, strict=True)
    return [shown(model, [earlier[d.id]], [turns])[0] if d.id in earlier else turns for d, turns in pairs]


def unchecked_labels(run: Run) -> dict[str, Dialogue]:
    """Returns by id those dialogues of dev whose labels from before the check are known, with those labels."""
    return {dialogue.id: dialogue for dialogue in run.data.split("noisy_dev")} if run.data.has("noisy_dev") else {}
