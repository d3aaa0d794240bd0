"""Which settings a model's id hangs on. Stored runs refer to their models by id, so this must never drift.

An id is the digest of a model's provenance: these settings, its stage's own flags, and fingerprints of what it was
made from. Version 1 of the description always holds the settings that are listed here. Any other setting is in it only
while it differs from its default, so a new setting whose default keeps today's behaviour changes no id.
"""

from typing import Any

from assist_jax.config import READ_ONCE, RunConfig

ID_VERSION = 1
"""Stored with each model. A description that gave old settings new ids would need the next number, and a migration."""

_ALWAYS = {
    # Of the tracker.
    *("history_turns", "max_length", "value_vectors", "carry_logit", "mention_logit", "token_tags"),
    # Of SOM-DST only.
    *("som_dst_length", "short_slots", "write_from", "slot_pointer", "operation_weight", "shuffle_slots"),
    "teacher_forcing",
    # Of the training.
    *("batch_size", "head_rate_scale", "warmup_share", "weight_decay", "dropout", "attention_dropout", "word_dropout"),
    *("select_metric", "patience", "seed", "precision", "heldout_share"),
}
DEFAULTS = RunConfig().flat()


def described_settings(settings: RunConfig, tracker: str) -> dict[str, Any]:
    """Returns the settings that count for every stage which trains this kind of tracker."""
    read = {"heldout_share": settings.heldout_share} | settings.model.read_by(tracker) | settings.training.identity()
    is_earlier = read.pop("earlier", False)
    described = {name: value for name, value in read.items() if name in _ALWAYS or value != DEFAULTS[name]}
    described |= {"tracker_version": 2} if tracker in READ_ONCE and not is_earlier else {}
    return described | ({"fga_lambda": settings.fga_lambda} if settings.training.select_metric == "fga" else {})


def set_flags(settings: RunConfig, *names: str) -> dict[str, Any]:
    """Returns those of the named flags that differ from their defaults."""
    return {name: value for name in names if (value := getattr(settings, name)) != DEFAULTS[name]}
