"""The settings that a run of the read-once tracker chooses for itself, from the corpus and the device.

One rule serves every corpus. docs/defaults.md says how it was found. A flag replaces only the choice of its own name.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from assist_jax.config import META_SCHEMES, NO_TRACKER, READ_ONCE, SOFT_JTA
from assist_jax.corpus.gaps import has_labels
from assist_jax.dialogue import Dialogue, count_turns
from assist_jax.encoders.loading import load_encoder
from assist_jax.models.locations import BASE

_TINY, _BASE = "google/bert_uncased_L-2_H-128_A-2", "bert-base-uncased"
_MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_MULTILINGUAL_BASE = "FacebookAI/xlm-roberta-base"
_SIZES = {_BASE: (12, 768), _MULTILINGUAL: (12, 384), _MULTILINGUAL_BASE: (12, 768)}
_ENGLISH = {"the", "and", "you", "your", "for", "with", "that", "what", "would", "have", "please", "there", "it", "is"}
_ENGLISH_SHARE = 0.5
"""A corpus is English if this share of its dialogues have two different words of `_ENGLISH`."""
_SMALL_STEPS, _SMALL_TURNS, _MOST_EPOCHS = 700, 3000, 30
"""A stage on the noisy set takes this many steps at this many turns. More turns get more, by the square root."""
_GOING_ON = 5 / 7
"""A run that starts from a trained tracker takes this share of those steps."""
_STUDENT_TIMES = 2
"""A student takes this many times those steps, since its labels have little noise to learn by heart."""
LARGE_TURNS, _SMALL_BATCH = 20_000, 32
"""A corpus is large from this many turns on."""

Splits = Mapping[str, Sequence[Dialogue]]


class Choice(NamedTuple):
    """The value that was chosen for a flag, and why."""

    value: Any
    reason: str


_FEW_PASSES = {
    "dropout": Choice(0.0, "two passes over so many turns do not overfit"),
    **dict.fromkeys(
        ("aux_epochs", "finish_epochs"), Choice(6, "the style of so many noisy labels takes longer to undo")
    ),
}
"""For a large corpus on a CPU."""
_IN_ROUNDS = {
    "rounds": Choice(2, "a corrector that starts from the first student writes better labels"),
    "alpha": Choice(1.0, "the corrector has weighed the noisy labels already"),
    "pseudo_state_share": Choice(1.0, "the earlier states come from the corrector too"),
    "primary_init": Choice("encoder", "the next corrector must not know the clean dialogues by heart"),
    "train_on_clean": Choice(False, "the next corrector must not know the clean dialogues by heart"),
}
"""The method of the recipe `best_cpu`, for which an accelerator always has the time."""


def takes_choices(given: Mapping[str, Any]) -> bool:
    """Tells whether a run with these flags chooses its settings. One that names another tracker has the paper's."""
    return all(given.get(flag, "read_once") in (*READ_ONCE, NO_TRACKER) for flag in ("aux_model", "primary_model"))


def choose(splits: Splits, given: Mapping[str, Any], platform: str, devices: int = 1) -> dict[str, Choice]:
    """Returns a choice for each flag that has one, even where `given` will replace it.

    Args:
        splits: The corpus: `train`, and `dev` and `noisy_dev` if it has them.
        given: The flags that are set. The rates must suit their encoder, and the stages their teacher.
        platform: The kind of device, as JAX names it.
        devices: How many there are.
    """
    turns, clean = count_turns(splits["train"]), len(splits.get("dev", ()))
    is_english, is_large = _is_english(splits["train"]), platform != "cpu" and turns >= LARGE_TURNS
    start = _start(is_english, is_large, given)
    encoder = _encoder(is_english, platform) if not start.value else Choice(_TINY, "the base tracker is built on it")
    batch = Choice(_SMALL_BATCH, "small steps learn most from each turn")
    batch = Choice(accelerator_batch(devices), f"it fills {devices} accelerator(s)") if is_large else batch
    # A larger batch takes fewer steps in an epoch, and so needs more epochs.
    longer = round(math.sqrt(batch.value / _SMALL_BATCH))
    goes_on = bool(start.value or given.get("init_model"))
    labelled = count_turns([dialogue for dialogue in splits["train"] if has_labels(dialogue)])

    def on_noisy(turns: int, times: int = 1) -> Choice:
        steps = times * _SMALL_STEPS * math.sqrt(turns / _SMALL_TURNS) * (_GOING_ON if goes_on else 1)
        epochs = min(_MOST_EPOCHS, max(2, round(_SMALL_BATCH * steps / turns))) * max(1, longer // 2)
        return Choice(epochs, f"about {epochs * math.ceil(turns / batch.value)} steps on {turns} noisy turns")

    on_clean = "a few passes set the labels' style, and more would overfit"
    return {
        "primary_model": Choice("read_once", "it copies, takes catalogues, and is the quickest"),
        "init_model": start,
        "encoder": encoder,
        "max_length": Choice(96, "a longer turn is read in pieces"),
        "value_vectors": Choice("whitened", "it keeps the values of a frozen encoder apart"),
        "batch_size": batch,
        "attention_dropout": Choice(0.0, "the quick attention kernels have none"),
        "variant_share": Choice(0.3 * is_english, "generated turns teach what people type, and are in English only"),
        "aux_init": Choice("baseline", "the teacher learns the noisy set before the clean one"),
        "baseline_epochs": on_noisy(labelled or turns),
        "aux_epochs": Choice(4 * longer, on_clean),
        "primary_epochs": on_noisy(turns, _STUDENT_TIMES if clean and _has_teacher(given) else 1),
        "pseudo_candidates": _candidates(labelled, given),
        "train_on_clean": Choice(True, "the checked dialogues have the best labels"),
        "finish_epochs": Choice(3 * longer, on_clean),
        **(_FEW_PASSES if turns >= LARGE_TURNS and not is_large else {}),
        **_teaching(splits, given),
        **(_IN_ROUNDS if is_large and splits.get("noisy_dev") and _has_corrector(given) else {}),
        **({} if labelled or not clean else _only_clean(on_noisy(count_turns(splits["dev"])))),
        **_rates(given.get("encoder", encoder.value), given),
        **({"heldout_share": _heldout(clean)} if clean else {}),
        "select_metric": Choice(SOFT_JTA, "it tells epochs apart on a few dialogues"),
        "patience": Choice(_MOST_EPOCHS, "the last epochs, at the lowest rates, are usually the best"),
        "safeguards": Choice(True, "a teacher or a stage that does harm is left out"),
        "forecast": Choice(True, "one more short stage tells what further checking would gain"),
    }


def accelerator_batch(devices: int) -> int:
    """Returns a batch at which the optimiser, and the traffic between these devices, are a small part of a step."""
    return 320 * max(2, devices)


def encoder_size(name: str, revision: str = "") -> tuple[int, int]:
    """Returns an encoder's number of layers and its width. It is loaded only if its name does not tell them."""
    whole, layers = (cut[1], int(cut[2])) if (cut := re.fullmatch(r"(.+):L-(\d+)", name)) else (name, None)
    if named := re.search(r"L-(\d+)_H-([1-9]\d*)_A-\d+$", whole):
        return layers or int(named[1]), int(named[2])
    if whole in _SIZES:
        return layers or _SIZES[whole][0], _SIZES[whole][1]
    shape = load_encoder(name, revision=revision).shape
    return shape.num_hidden_layers, shape.hidden_size


def _is_english(dialogues: Sequence[Dialogue]) -> bool:
    sample = dialogues[:: max(1, len(dialogues) // 200)]
    texts = (" ".join(f"{turn.system} {turn.user}" for turn in dialogue.turns).lower() for dialogue in sample)
    count = sum(len(_ENGLISH.intersection(re.findall(r"\w+", text))) >= 2 for text in texts)
    return count >= _ENGLISH_SHARE * len(sample)


def _start(is_english: bool, is_large: bool, given: Mapping[str, Any]) -> Choice:
    """Chooses the base tracker, unless the corpus or a flag needs something else than it is built on."""
    built_on = {"encoder": _TINY, "encoder_revision": "", "value_vectors": "whitened"}
    for_stages = f"{given.get('aux_flags')},{given.get('stage_flags')}"
    if "init_model" in given or any(
        given.get(name, own) != own or name in for_stages for name, own in built_on.items()
    ):
        return Choice("", "the flags ask for another start, encoder or input than the base tracker's")
    if not is_english:
        return Choice("", "the base tracker knows English only")
    if is_large and "encoder" not in given:
        return Choice("", "so large a corpus gains more from a larger encoder")
    return Choice(BASE, "it already knows dialogue")


def _encoder(is_english: bool, platform: str) -> Choice:
    language = "English" if is_english else "not English"
    on_cpu, on_accelerator = (_TINY, _BASE) if is_english else (f"{_MULTILINGUAL}:L-2", _MULTILINGUAL_BASE)
    name, device = (on_cpu, "a CPU") if platform == "cpu" else (on_accelerator, "an accelerator")
    return Choice(name, f"the text is {language}, and the device is {device}")


def _candidates(labelled_turns: int, given: Mapping[str, Any]) -> Choice:
    if given.get("pseudo_labels"):
        return Choice(False, "labels from outside may word their values in any way")
    if labelled_turns >= LARGE_TURNS:
        return Choice(False, "so many labels show which of their own values to trust")
    return Choice(True, "the student forgets the noisy labels' stray values, and lists those that the teacher finds")


def _has_teacher(given: Mapping[str, Any]) -> bool:
    return given.get("aux_model") != NO_TRACKER and not given.get("pseudo_labels")


def _has_corrector(given: Mapping[str, Any]) -> bool:
    return _has_teacher(given) and given.get("aux_model", "corrector") == "corrector"


def _only_clean(epochs: Choice) -> dict[str, Choice]:
    """Returns the teacher's choices where the noisy set has no labels at all."""
    reason = "the noisy set has no labels, so the teacher learns the clean set alone"
    own = {"aux_init": "encoder", "aux_model": "read_once", "aux_epochs": epochs.value}
    return {name: Choice(value, reason) for name, value in own.items()}


def _teaching(splits: Splits, given: Mapping[str, Any]) -> dict[str, Choice]:
    teacher = Choice("corrector", "it weighs the noisy labels, and learns how from noise like theirs")
    if splits.get("noisy_dev"):
        teacher = Choice("corrector", "the clean dialogues also have their labels from before the check")
    alpha = Choice(0.9, "a teacher that has seen both sets errs far less than the noisy labels")
    if given.get("aux_model") == NO_TRACKER and not given.get("pseudo_labels"):
        alpha = Choice(0.0, "there is no teacher")
    start = Choice("aux", "the student goes on from its teacher")
    if given.get("pseudo_labels"):
        start = Choice("encoder", "the labels from outside leave no teacher to go on from")
    return {
        "aux_model": teacher,
        "primary_init": start,
        "alpha": alpha,
        "pseudo_state_share": Choice(0.9, "the earlier states come from each kind of label as often as it counts"),
    }


def _rates(encoder: str, given: Mapping[str, Any]) -> dict[str, Choice]:
    width = encoder_size(encoder, given.get("encoder_revision", ""))[1]
    optimiser = Choice("muon", "it needs fewer steps than AdamW")
    if given.get("alpha") in META_SCHEMES:
        optimiser = Choice("adamw", "a meta_* alpha looks ahead through its step")
    rate, reason = min(2e-3, 7e-4 * 128 / width), f"for an encoder of width {width}"
    shares = {"baseline": 1.0, "aux": 3 / 7, "primary": 1.0, "finish": 2 / 7}
    return {
        "optimiser": optimiser,
        **{f"{stage}_learning_rate": Choice(float(f"{share * rate:.2g}"), reason) for stage, share in shares.items()},
        "head_rate_scale": Choice(3.0 if width <= 128 else 6.0, reason),
    }


def _heldout(clean: int) -> Choice:
    count = min(100, max(clean // 10, min(10, clean // 5), 1))
    return Choice(round(min(0.5, count / clean), 6), f"{count} of {clean} clean dialogues choose the epochs")
