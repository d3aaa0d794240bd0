"""The settings of a run that an earlier release began. It chose nothing, and its recipes were the ones kept here."""

from pathlib import Path

from assist_jax.config import RunConfig
from assist_jax.settings import Settings


def earlier_config(config: RunConfig, settings: Settings) -> RunConfig:
    """Returns the settings that those releases gave this call, for the folders that `config` names."""
    kept = Path(__file__).with_name("recipes") / f"{settings.recipe_name}.cfg"
    flags = Settings(kept, **settings.own).run if kept.exists() else config
    stages = Settings(stage_flags=settings.own.get("stage_flags", flags.stage_flags)).run.stage_flags
    return flags.changed(data=config.data, run_dir=config.run_dir, stage_flags=stages, earlier=True)
