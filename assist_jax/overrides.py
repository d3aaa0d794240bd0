"""`--stage_flags`, which gives a stage or a kind of tracker settings of its own.

`--aux_flags`, `--aux_batch_size`, `--aux_head_rate_scale` and a study's `--tracker_flags` are short for some of those.
"""

from typing import Any, NamedTuple

from assist_jax.config import ModelConfig, RunConfig, TrainingConfig, all_settings, typed_value
from assist_jax.errors import UserError

_SPECS = {spec.name: spec for spec in all_settings(RunConfig, ModelConfig, TrainingConfig)}
_SHORT_NAMES = ("epochs", "learning_rate")
"""Each stands for the stage's own flag, such as `--aux_epochs`."""
_WHOLE_RUN = {
    *("data", "run_dir", "candidates", "heldout_share", "clean_dialogues", "clean_without", "overwrite", "baseline"),
    *("aux_model", "primary_model", "stage_flags", "aux_flags", "aux_batch_size", "aux_head_rate_scale", "added_flags"),
    *("max_steps", "finetuned", "pseudo_labels", "rounds", "safeguards", "forecast"),
}


class Override(NamedTuple):
    """A flag's value for one `scope`, which is the name of a stage or of a kind of tracker."""

    scope: str
    name: str
    value: Any


def overrides(config: RunConfig) -> list[Override]:
    """Returns all of a run's overrides. Where two concern the same stage and flag, the later one holds."""
    found = [
        own._replace(scope=scope)
        for own in parse_overrides(config.aux_flags, "aux_flags", "aux:")
        for scope in ("aux", "aux_start")
    ]
    own = {"batch_size": config.aux_batch_size, "head_rate_scale": config.aux_head_rate_scale}
    found += [Override("aux", name, value) for name, value in own.items() if value is not None]
    return found + parse_overrides(config.stage_flags, "stage_flags")


def stage_settings(config: RunConfig, role: str, *scopes: str) -> RunConfig:
    """Returns a run's settings as one stage sees them.

    Args:
        config: The run's settings.
        role: The prefix of the flags that set the stage's epochs and learning rate.
        *scopes: The scopes whose overrides apply, from the weakest to the strongest.
    """
    listed = overrides(config)
    flags = {
        f"{role}_{name}" if name in _SHORT_NAMES else name: value
        for wanted in scopes
        for scope, name, value in listed
        if scope == wanted
    }
    if flags.get("encoder", config.encoder) != config.encoder:
        flags.setdefault("encoder_revision", "")  # The run's revision is of another model.
    return config.changed(**flags) if flags else config


def parse_overrides(text: str, flag: str, prefix: str = "") -> list[Override]:
    """Reads a list of `SCOPE:NAME=VALUE` that the `flag` holds. A `prefix` gives every item its scope."""
    found = []
    for item in filter(None, map(str.strip, text.split(","))):
        scope, _, rest = (prefix + item).partition(":")
        name, equals, value = (part.strip() for part in rest.partition("="))
        spec = _SPECS.get(f"primary_{name}" if name in _SHORT_NAMES else name)
        if spec is None or not equals:
            shape = "FLAG=VALUE" if prefix else "STAGE:FLAG=VALUE, as in aux:batch_size=16"
            raise UserError(f"--{flag} cannot hold {item!r}; write {shape}")
        if name in _WHOLE_RUN:
            raise UserError(f"--{flag} cannot hold {item!r}, since --{name} is for the whole run; pass it by itself")
        found.append(Override(scope.strip(), name, typed_value(spec, value)))
    return found
