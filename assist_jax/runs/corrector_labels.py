"""Shows a corrector the labels that dialogues had before anyone checked them. Any other tracker is shown nothing.

Where those were not kept, the clean labels are spoiled instead: with the noise by which the training labels differ from
a tracker's states, and with the training set's gaps.
"""

import random
from collections.abc import Sequence

from assist_jax.console import log
from assist_jax.corpus.gaps import has_gaps, has_labels, labelled_part, with_gaps_of
from assist_jax.corpus.noise import Noise, estimated_noise, values_of
from assist_jax.dialogue import Dialogue
from assist_jax.models.model import Model
from assist_jax.runs.run import Run
from assist_jax.trackers.interface import Predictor, Tokens

_SAMPLE = 500
"""The number of training dialogues on which the noise is estimated."""
_USUAL_NOISE = Noise(0.15, made_up=0.02)
"""What is assumed if the corrector starts from no tracker that could tell."""


def shown(model: Model | Predictor, noisy: Sequence[Dialogue], tokens: Tokens) -> Tokens:
    """Returns the tokens of some noisy dialogues, with their own labels added if the model is a corrector."""
    if not (show := model.architecture.spec.show_labels):
        return tokens
    parts = list(map(labelled_part, noisy))
    return [
        [*show(model.inputs, [turns[: len(part.turns)]], [part])[0], *turns[len(part.turns) :]] if part.turns else turns
        for part, turns in zip(parts, tokens, strict=True)
    ]


def shown_clean(run: Run, model: Model, clean: Sequence[Dialogue], tokens: Tokens, draw: int = 0) -> Tokens:
    """Returns the tokens of some clean dialogues, to which a corrector gets any `unchecked_labels` added."""
    earlier = unchecked_labels(run, draw) if model.architecture.spec.show_labels else {}
    pairs = zip(clean, tokens, strict=True)
    return [shown(model, [earlier[d.id]], [turns])[0] if d.id in earlier else turns for d, turns in pairs]


def unchecked_labels(run: Run, draw: int = 0) -> dict[str, Dialogue]:
    """Returns the dialogues of dev by their ids, with labels like the training set's. Each `draw` generates others."""
    examples = list(filter(has_labels, run.dialogues("train")))
    if run.data.has("noisy_dev"):
        noisy = run.data.split("noisy_dev")
    elif is_generated(run) and examples:
        values, seed = values_of(examples + run.data.split("dev")), f"{run.config.training.seed} {draw} "
        noise = _noise(run)
        noisy = [noise.added_to(dialogue, values, seed) for dialogue in run.data.split("dev")]
    else:
        return {}
    rng = random.Random(draw)
    return {
        d.id: labelled_part(with_gaps_of(d, own)) if has_gaps(own := rng.choice(examples or noisy)) else d
        for d in noisy
    }


def is_generated(run: Run) -> bool:
    """Tells whether the run has a corrector that learns from generated noise."""
    return run.config.aux_model == "corrector" and not (run.data.has("noisy_dev") or run.config.model.earlier)


def _noise(run: Run) -> Noise:
    """Returns the training labels' noise, as the tracker from which the first corrector starts sees it."""
    teacher = run.stages["aux"]
    start = next((own for own in teacher.earlier_teachers), teacher).start
    if not (start and run.model_folder(start).exists()):
        return _USUAL_NOISE
    if (model := run.model(start)) is not run.noise[0]:
        labelled = [dialogue for dialogue in run.dialogues("train") if any(dialogue.states)]
        sample = labelled[:: max(1, len(labelled) // _SAMPLE)]
        noise = estimated_noise(sample, model.predictor(run.devices).rollout(sample))
        log.info(f"aux: the corrector learns from generated noise in {noise.share:.0%} of the labels' changes")
        run.noise = (model, noise)
    return run.noise[1]
