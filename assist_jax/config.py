"""Settings as frozen dataclasses. Each field is a flag of the same name; the defaults are the paper's."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from assist_jax.errors import UserError

METRICS = ("jga", "jta", "sa", "aga", "rsa", "fga", "gca", "gca_published")
META_SCHEMES = ("meta_s1", "meta_s2", "meta_s3")
READ_ONCE = ("read_once", "corrector")
"""The names of the read-once tracker: as it is shipped, and as a teacher that is shown unchecked labels."""
SOFT_JTA = "soft_jta"
"""The mean probability that a tracker gives a turn's true state, if it is told the state before."""
NO_TRACKER = "none"
"""The `--aux_model` of a run that has none."""
STAGE_NAMES = ("baseline", "aux_start", "aux", "primary", "finish", "finetuned_start", "finetuned")
"""The stages to which `--stage_flags` can give settings of their own, beside one round's, such as `aux_2`."""


def setting(
    default: Any,
    description: str,
    *,
    choices: tuple[str, ...] = (),
    low: float = -math.inf,
    high: float = math.inf,
    only: str = "",
    counts: Literal["always", "if_set", "never"] = "always",
) -> Any:
    """Returns a dataclass field that is also a flag of the same name.

    Args:
        default: Its default value.
        description: The flag's help. A setting without one is no flag.
        choices: The names that it may hold.
        low: The least number that it may hold.
        high: The greatest number that it may hold.
        only: The one kind of tracker that reads it, if the others do not.
        counts: When it is stored with a model: always, only if it is not at its default, or never, since it does not
            change the result. runs/stage.py decides which of the stored settings make up the model's id.
    """
    rules = {"help": description, "choices": choices, "low": low, "high": high, "only": only, "counts": counts}
    return field(default=default, metadata=rules)


class Checked:
    """The base of a dataclass of settings. It refuses a value that a setting does not allow."""

    def __post_init__(self: Any) -> None:
        for spec in dataclasses.fields(self):
            value, rules = getattr(self, spec.name), spec.metadata
            if not rules or value is None:
                continue
            numeric = math.isfinite(rules["low"])
            if rules["choices"] and value not in rules["choices"] and (isinstance(value, str) or not numeric):
                number = f"a number from {rules['low']} to {rules['high']}, or " if numeric else ""
                raise UserError(f"--{spec.name}={value} is not known; use {number}one of {', '.join(rules['choices'])}")
            if isinstance(value, int | float) and not rules["low"] <= value <= rules["high"]:
                allowed = f"from {rules['low']} " + ("up" if rules["high"] == math.inf else f"to {rules['high']}")
                raise UserError(f"--{spec.name}={value} is out of range; use a value {allowed}")

    def identity(self: Any) -> dict[str, Any]:
        """Returns the settings that are stored with a model."""
        return {
            spec.name: value
            for spec in dataclasses.fields(self)
            if (value := getattr(self, spec.name)) != spec.default or spec.metadata["counts"] == "always"
            if spec.metadata["counts"] != "never"
        }


@dataclass(frozen=True)
class ModelConfig(Checked):
    """What a tracker reads and how it scores values. Stored with the model."""

    history_turns: int = setting(20, "Earlier turns in the input.", low=0)
    max_length: int = setting(512, "Most tokens in an input; the encoder's window caps it.", low=16)
    value_vectors: str = setting(
        "cls",
        "Frozen slot and value vectors: the [CLS] output, or the mean output, whitened.",
        choices=("cls", "whitened"),
    )
    carry_logit: bool = setting(False, "Add a learned logit to the value that the slot already holds.")
    mention_logit: bool = setting(False, "Add a learned logit to candidates that the input spells out.")
    token_tags: bool = setting(False, "Tell the encoder each token's speaker and the slots whose values start at it.")
    som_dst_length: int = setting(256, "SOM-DST's --max_length: its input lists every slot.", low=16, only="som_dst")
    short_slots: bool = setting(
        False, "SOM-DST: name each slot by its frozen vector, not in words, and omit [NULL].", only="som_dst"
    )
    write_from: str = setting(
        "vocabulary",
        "SOM-DST: the tokens that it can write without copying: any, or those of the candidates.",
        choices=("vocabulary", "candidates"),
        only="som_dst",
    )
    slot_pointer: bool = setting(
        False, "SOM-DST: score each token for each slot, and add that to its update and copy logits.", only="som_dst"
    )
    operation_weight: float = setting(
        1.0, "SOM-DST: weight of the operations' loss beside the decoder's.", low=0, high=1000, only="som_dst"
    )
    shuffle_slots: bool = setting(True, "SOM-DST: shuffle the input's slots in every other epoch.", only="som_dst")
    teacher_forcing: float = setting(
        0.5, "SOM-DST: share of steps in which the decoder is fed the label's tokens.", low=0, high=1, only="som_dst"
    )
    open_values: bool = setting(
        False,
        "AUX-DST and STAR: also copy values that are no candidates from the text, as read_once always does.",
        counts="if_set",
    )
    multiwoz_text: bool = setting(
        False, "Normalise the text as the paper's authors do MultiWOZ's, before it is tokenised.", counts="if_set"
    )
    earlier: bool = setting(False, "", counts="if_set")
    """Whether a read-once tracker is of a kind that only earlier releases began. Stored work sets it, and no flag."""

    def read_by(self, tracker: str) -> dict[str, Any]:
        """Returns those of the stored settings that this kind of tracker reads."""
        own = [spec.name for spec in dataclasses.fields(self) if spec.metadata["only"] in ("", tracker)]
        ignored = ("earlier",) if tracker not in READ_ONCE else () if self.earlier else ("open_values",)
        return {name: value for name, value in self.identity().items() if name in own and name not in ignored}


@dataclass(frozen=True)
class TrainingConfig(Checked):
    """How every stage is trained."""

    batch_size: int = setting(8, "Mean turns a step, over all devices; a step is a fixed budget of tokens.", low=1)
    head_rate_scale: float = setting(1.0, "Learning rate outside the encoder, as a multiple.", low=0, high=1000)
    warmup_share: float = setting(0.1, "Share of training over which the rate rises to its peak.", low=0, high=0.99)
    weight_decay: float = setting(0.01, "AdamW's decay, on all but biases and LayerNorm.", low=0, high=1)
    dropout: float = setting(0.1, "Dropout on hidden states.", low=0, high=0.9)
    attention_dropout: float = setting(0.1, "Dropout on the encoder's attention weights.", low=0, high=0.9)
    word_dropout: float = setting(0.1, "Share of history and turn tokens that become [UNK].", low=0, high=0.9)
    select_metric: str = setting("jga", "The validation metric that chooses the epoch.", choices=(*METRICS, SOFT_JTA))
    patience: int = setting(8, "Stop after this many epochs without gain.", low=1)
    seed: int = setting(0, "Seeds new weights, the order of turns and dropout.", low=0, high=2**31 - 1)
    precision: str = setting(
        "auto",
        "The encoder's arithmetic in training and labelling; auto is bfloat16 on accelerators, else float32. "
        "On a GPU, predict uses float16 unless this is float32.",
        choices=("auto", "float32", "bfloat16"),
    )
    swap_share: float | None = setting(
        None,
        "Share of names replaced in text and label. Unset: 0.4 for read_once; else 0, or 0.15 with --open_values.",
        low=0,
        high=1,
        counts="if_set",
    )
    row_tokens: int | None = setting(
        None,
        "Tokens in a packed row; fused kernels like multiples of 128. Unset: what fills best.",
        low=16,
        counts="if_set",
    )
    attention: str = setting(
        "auto",
        "The encoder's attention kernel; auto takes the first that suits the device and passes its check.",
        choices=("auto", "plain", "turnwise", "cudnn", "pallas", "splash"),
        counts="never",
    )
    accumulate: int = setting(
        1, "Compute each step in this many parts, to save memory.", low=1, high=1024, counts="never"
    )
    remat: bool = setting(False, "Compute each encoder layer again for the gradient, to save memory.", counts="never")
    optimiser: str = setting(
        "adamw",
        "muon moves the hidden layers' matrices by Muon, and the rest by AdamW; give it about twice the rate.",
        choices=("adamw", "muon"),
        counts="if_set",
    )
    variant_share: float = setting(
        0.0,
        "read_once: share of dialogues that get generated English variants, such as a change of mind or a slip.",
        low=0,
        high=1,
        counts="if_set",
    )
    slot_dropout: float = setting(
        0.0,
        "read_once: share of a slot's vector, and of what labels say of its values, that training hides. "
        "It prepares a tracker for slots that it has never seen.",
        low=0,
        high=0.9,
        counts="if_set",
    )


@dataclass(frozen=True)
class RunConfig(Checked):
    """The settings of one ASSIST run."""

    data: str = setting("", "The prepared folder.")
    run_dir: str = setting("", "The folder for models, pseudo labels, logs and results.")
    encoder: str = setting(
        "bert-base-uncased",
        "A BERT, RoBERTa, XLM-R, DistilBERT, MPNet or ModernBERT: a hub name or a folder. "
        "NAME:L-3 keeps its first 3 layers. scratch:L-2_H-64_A-2 is an untrained BERT.",
    )
    candidates: str | None = setting(
        None,
        "Splits whose values become candidates. Unset: train_dev in prepare, and as prepared afterwards.",
        choices=("train_dev", "all", "train"),
    )
    heldout_share: float = setting(
        0.25,
        "Share of the clean set kept from training and candidates, on which epochs are chosen; 0 as in the paper.",
        low=0,
        high=0.9,
    )
    aux_model: str = setting(
        "aux_dst", "The auxiliary tracker: aux_dst, star, som_dst, read_once or corrector; none to train without one."
    )
    aux_epochs: int = setting(30, "Epochs on the clean set.", low=1)
    aux_learning_rate: float = setting(2.5e-5, "Peak rate of the auxiliary model.", low=0, high=1)
    aux_init: str = setting(
        "encoder",
        "Start the auxiliary model from the pretrained encoder, or from the baseline trained on the noisy set.",
        choices=("encoder", "baseline"),
    )
    primary_model: str = setting(
        "aux_dst", "The primary tracker, and the baseline: aux_dst, star, som_dst or read_once."
    )
    primary_epochs: int = setting(12, "Epochs on the noisy set.", low=1)
    primary_learning_rate: float = setting(2.5e-5, "Peak rate of the primary model.", low=0, high=1)
    alpha: float | str = setting(
        0.4,
        "Weight of the pseudo labels in the loss, from 0 to 1, or a way to find it; the noisy ones get the rest.",
        choices=("auto", *META_SCHEMES),
        low=0,
        high=1,
    )
    baseline: bool = setting(False, "In pipeline, also train and score the primary model with --alpha=0.")
    baseline_epochs: int | None = setting(None, "Epochs of the baseline. Unset: --primary_epochs.", low=1)
    baseline_learning_rate: float | None = setting(
        None, "Peak rate of the baseline. Unset: --primary_learning_rate.", low=0, high=1
    )
    fga_lambda: float = setting(0.5, "How fast FGA forgives an old mistake; 0 makes it JGA.", low=0, high=1000)
    checkpoint_secs: float = setting(600.0, "Seconds between the checkpoints that a stopped stage resumes from.", low=0)
    log_steps: int = setting(50, "Steps between readings of the loss; slow steps are read sooner.", low=1)
    overwrite: bool = setting(False, "Rebuild what was made from other data or settings, instead of refusing.")
    model: ModelConfig = field(default_factory=ModelConfig)
    training: TrainingConfig = field(default_factory=TrainingConfig)
    aux_batch_size: int | None = setting(None, "The auxiliary model's own --batch_size.", low=1)
    aux_head_rate_scale: float | None = setting(None, "The auxiliary model's own --head_rate_scale.", low=0, high=1000)
    meta_learning_rate: float | None = setting(
        None, "Rate of a meta_* alpha's weights. Unset: 5e-5, 1e-5 and 3e-5 for S1, S2 and S3.", low=0, high=1
    )
    meta_batch_size: int = setting(8, "Clean turns that guide each step of a meta_* alpha.", low=1)
    train_on_clean: bool = setting(False, "The primary model and the baseline also train on the clean set.")
    clean_dialogues: int | None = setting(None, "Train on no more than this many of the clean dialogues.", low=1)
    clean_without: str = setting("", "Train on none of the clean dialogues that fill a slot of this domain.")
    primary_init: str = setting(
        "encoder",
        "Start the primary model from the pretrained encoder, or from the auxiliary model if the two are alike.",
        choices=("encoder", "aux"),
    )
    pseudo_state_share: float = setting(
        0.0,
        "Share of dialogues whose inputs hold the auxiliary model's previous state, not the label's.",
        low=0,
        high=1,
    )
    finish_epochs: int = setting(0, "Epochs on the clean set that end the primary model's training.", low=0)
    finish_learning_rate: float | None = setting(None, "Their peak rate. Unset: --aux_learning_rate.", low=0, high=1)
    aux_flags: str = setting(
        "", "Flags for the auxiliary model and its starting baseline only, as in encoder=NAME,history_turns=1."
    )
    stage_flags: str = setting(
        "",
        "Flags for one stage or one kind of tracker, as in aux:batch_size=16,primary:epochs=3,star:dropout=0. "
        f"The stages are {', '.join(STAGE_NAMES)}.",
    )
    encoder_revision: str = setting("", "The hub commit, tag or branch of --encoder. Unset: the one at hand, or main.")
    added_flags: str = setting("", "For recipes: the flags that are left out if the run was begun without them.")
    max_steps: int | None = setting(
        None, "For a quick trial: end each stage after this many steps, and read only a part of each split.", low=1
    )
    pseudo_labels: str = setting("", "Another model's labels for the noisy dialogues, in any layout that score reads.")
    finetuned: bool = setting(
        False, "In pipeline, also train on the noisy set and then on the clean one, for as many epochs as ASSIST takes."
    )

    init_model: str = setting(
        "",
        "A model, as for --model, from which the stages go on with any new slots and values. Empty: the encoder.",
    )
    rounds: int = setting(
        1,
        "Times that the corpus is relabelled. A later round's teacher goes on from the student before it.",
        low=1,
        high=5,
    )
    safeguards: bool = setting(
        False,
        "Leave out a teacher that is worse than the noisy labels, and ship an earlier stage that validates better.",
    )
    forecast: bool = setting(False, "In pipeline, estimate what checking 50 more dialogues would gain.")
    pseudo_candidates: bool = setting(
        False, "read_once: with an --alpha over 0.5, the primary model's candidates come from the pseudo labels."
    )

    @classmethod
    def from_flat(cls, **values: Any) -> "RunConfig":
        """Builds a config from flag names, whichever of the three classes they belong to."""
        groups: dict[str, Any] = {}
        for name, group in (("model", ModelConfig), ("training", TrainingConfig)):
            groups[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group) if f.name in values})
        return cls(**values, **groups)

    def flat(self) -> dict[str, Any]:
        """Returns every setting under its flag's name."""
        values = dataclasses.asdict(self)
        model, training = values.pop("model"), values.pop("training")
        return values | {name: value for name, value in model.items() if value or name != "earlier"} | training

    def changed(self, **flags: Any) -> "RunConfig":
        """Returns a copy in which the given flags have other values."""
        return self.from_flat(**self.flat() | flags)


@dataclass(frozen=True)
class ScoringConfig(Checked):
    """How `score` compares predictions with gold."""

    num_slots: int | None = setting(
        None, "What sa divides by. Unset: the schema's, 30 for MultiWOZ, or the gold's.", low=1
    )
    as_typed: bool = setting(False, "Compare values exactly as they are written.")
    lenient: bool = setting(False, "Also forgive articles, plurals, punctuation, number words and time formats.")
    missing_as_empty: bool = setting(False, "Score a dialogue or turn that the predictions lack as an empty state.")
    compare: str = setting("fga,gca", "The two metrics whose correlations and disagreements are analysed.")
    report_dialogues: int = setting(
        2000, "Most dialogues in a report, for each file. For audit, unset is 20,000.", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.as_typed and self.lenient:
            raise UserError("--as_typed and --lenient contradict each other; pass one")
        if len(self.compared) != 2 or len(set(self.compared) & set(METRICS)) != 2:
            raise UserError(f"--compare={self.compare} is not two metrics; name two of {', '.join(METRICS)}")

    @property
    def compared(self) -> tuple[str, ...]:
        """The names of the two metrics that `--compare` lists."""
        return tuple(name.strip().lower() for name in self.compare.split(","))


@dataclass(frozen=True)
class HostConfig(Checked):
    """How several hosts find each other."""

    coordinator: str = setting("", "For several hosts: the first one's ADDRESS:PORT, or auto on Cloud TPU and Slurm.")
    num_hosts: int | None = setting(None, "The processes that share the job, with --coordinator=ADDRESS:PORT.", low=1)
    host_id: int | None = setting(None, "This process's number among them, from 0.", low=0)

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self.coordinator not in ("", "auto"), self.num_hosts is not None, self.host_id is not None]
        if any(given) and not (all(given) and ":" in self.coordinator and (self.host_id or 0) < (self.num_hosts or 0)):
            raise UserError(
                "several hosts need --coordinator=ADDRESS:PORT, --num_hosts=N and a --host_id from 0 to N-1 each, "
                "or --coordinator=auto alone"
            )


@dataclass(frozen=True)
class BenchmarkConfig(Checked):
    """What `benchmark` times."""

    repeats: int = setting(3, "Timed runs of each side, taken in turns.", low=1)
    run_secs: float = setting(5.0, "About how long our runs last; the others take as many steps.", low=0, high=3600)
    baselines: str = setting(
        "reference_style,tuned", "The other sides, from reference_style, tuned and aux_dst (ours); empty for none."
    )
    torch_compile: bool = setting(True, "Try torch.compile for the tuned side, and keep it where it is faster.")
    profile: str = setting("", "A folder for a trace of our steps. Alone, --profile is --profile=profile.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not set(self.baseline_list) <= {"reference_style", "tuned", "aux_dst"}:
            raise UserError(
                f"--baselines={self.baselines} is not known; list any of reference_style, tuned and aux_dst"
            )

    @property
    def baseline_list(self) -> list[str]:
        """The names that `--baselines` lists, each once."""
        return list(dict.fromkeys(filter(None, map(str.strip, self.baselines.split(",")))))


def number_or_name(text: str) -> float | str:
    """Reads a value of `--alpha`, which is a number if it can be, and otherwise a name."""
    try:
        return float(text)
    except ValueError:
        return text


def kind_of(spec: dataclasses.Field[Any]) -> Any:
    """Returns the type of a setting's values, leaving out the None that means unset."""
    return spec.type if spec.type == float | str else (*get_args(spec.type), spec.type)[0]


def typed_value(spec: dataclasses.Field[Any], value: Any) -> Any:
    """Converts a setting's value, given as text or as a Python object, to the type that the command line gives it.

    Model ids are digests of settings, so `alpha=1` must become the same float as `--alpha=1`. A list stands for its
    items with commas between them, a dict for `key=value` pairs, and a dict of dicts for `key:name=value`.
    """
    kind = kind_of(spec)
    if isinstance(value, Mapping):
        value = [text for key, item in value.items() for text in _pairs(key, item)]
    text = ",".join(map(str, value)) if kind is str and isinstance(value, list | tuple) else str(value)
    try:
        if kind is bool:
            return ["false", "true", "0", "1", "f", "t"].index(text.lower()) % 2 == 1
        return number_or_name(text) if kind == float | str else kind(text)
    except ValueError:
        wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
        raise UserError(f"--{spec.name}={text[:80]} cannot be read; give {wanted}") from None


def _pairs(key: str, item: Any) -> list[str]:
    return [f"{key}:{name}={value}" for name, value in item.items()] if isinstance(item, Mapping) else [f"{key}={item}"]


def all_settings(*groups: type) -> list[dataclasses.Field[Any]]:
    """Returns the fields of these dataclasses that are flags."""
    return [f for group in groups for f in dataclasses.fields(group) if f.metadata.get("help")]
