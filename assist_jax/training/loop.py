"""Trains a tracker for some epochs and keeps the best one."""

import math
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from assist_jax.batching.examples import Arrays
from assist_jax.batching.packing import gather, pack, training_layout
from assist_jax.batching.prefetch import prefetch
from assist_jax.config import TrainingConfig
from assist_jax.console import log
from assist_jax.devices import Devices
from assist_jax.models.encoders import Params
from assist_jax.models.model import Model
from assist_jax.training.checkpoints import Progress, load_checkpoint, save_checkpoint
from assist_jax.training.labels import TrainingSet
from assist_jax.training.monitor import Monitor
from assist_jax.training.step import Controls, initial_state, learning_rates, train_step
from assist_jax.training.used_words import UsedWords


@dataclass(frozen=True)
class Job:
    """One stage's training."""

    stage: str
    epochs: int
    learning_rate: float
    config: TrainingConfig
    validate: Callable[[Params], float]
    """The score that chooses the epoch."""
    validation: str
    """The name of the dialogues that it is measured on."""
    logs: Path
    checkpoint: Path
    checkpoint_secs: float = 600.0
    log_steps: int = 50


def fit(model: Model, data: TrainingSet, job: Job, devices: Devices) -> tuple[Model, dict[str, Any]]:
    """The model at its best epoch, and a summary of the training. Goes on from `job.checkpoint` if there is one."""
    config = job.config
    words = UsedWords(model.params, data.examples, model.tokenizer.unk_id)
    examples = words.renumber(data.examples)
    layout = training_layout(examples.lengths, config.batch_size)
    steps = math.ceil(len(pack(examples.lengths, layout)) / layout.rows)
    padded = replace(layout, rows=math.ceil(layout.rows / devices.count) * devices.count)
    real_share = float(examples.lengths.sum()) / (steps * padded.rows * padded.tokens)
    log.info(
        f"{job.stage}: {len(examples)} turns in {steps} steps of {padded.rows} x {padded.tokens} tokens an epoch, "
        f"{real_share:.1%} of them real, on {devices.describe()}"
    )
    if padded != layout:
        log.warning(f"{layout.rows} row(s) a step do not divide among {devices.count} devices; raise --batch_size")

    rates = learning_rates(job.learning_rate, steps * job.epochs, config.warmup_share).astype(np.float32)
    controls = Controls(
        np.pad(rates, (0, 2 ** max(16, len(rates).bit_length()) - len(rates))),
        np.float32(config.head_rate_scale),
        np.float32(config.weight_decay),
        data.weights,
        np.uint32(config.seed),
        np.int32(words.unk_id),
    )
    controls, constants = devices.replicate((controls, model.constants))
    step = train_step(model.architecture, config, devices.dtype(config.precision))

    progress, state, best = Progress(), initial_state(words.shorten(model.params)), model.params
    if job.checkpoint.exists():
        progress, (state, best) = load_checkpoint(job.checkpoint, (state, best))
        log.info(f"{job.stage}: resumed at step {progress.step}")
    state = devices.replicate(jax.tree.map(np.array, state))  # A copy: the step writes into what it is given.

    def build(rows: np.ndarray) -> tuple[Arrays, int]:
        return devices.shard(gather(examples, rows, padded)), int((rows >= 0).sum())

    saved_at = time.monotonic()
    began = saved_at - progress.seconds
    turns_done = len(examples) * progress.step // steps
    with closing(Monitor(job.stage, job.logs, job.log_steps, len(examples) * job.epochs, turns_done)) as monitor:
        while (epoch := len(progress.epochs)) < min(job.epochs, progress.best_epoch + config.patience):
            plan = pack(examples.lengths, layout, np.random.default_rng([config.seed, epoch]))
            # Spreading the rows evenly leaves no nearly empty last step, whose few turns would weigh too much.
            for batch, turns in prefetch(build, np.array_split(plan, steps)[progress.step - epoch * steps :]):
                state, loss = step(state, batch, constants, controls)
                progress.step += 1
                epoch_over = progress.step % steps == 0
                if not (monitor.add(loss, turns) or epoch_over):
                    continue
                progress.step_seconds += monitor.report(progress.step, float(rates[progress.step - 1]))
                if epoch_over:
                    decay = np.prod(1 - config.weight_decay * rates[: progress.step].astype(np.float64))
                    params = words.restore(jax.tree.map(np.array, state.params), float(decay))
                    progress.epochs.append(job.validate(params))
                    best = params if progress.best_epoch == epoch + 1 else best
                    monitor.end_epoch(
                        epoch + 1, progress.step, job.validation, config.select_metric, progress.epochs[-1]
                    )
                progress.seconds = time.monotonic() - began
                if time.monotonic() - saved_at >= job.checkpoint_secs:
                    save_checkpoint(job.checkpoint, progress, (state, best))
                    saved_at = time.monotonic()

    summary = {
        "steps": progress.step,
        "validation": job.validation,
        "validation_metric": config.select_metric,
        "validation_scores": progress.epochs,
        "best_epoch": progress.best_epoch,
        "seconds": round(progress.seconds, 1),
        "turns_per_second": round(len(examples) * len(progress.epochs) / progress.step_seconds, 1),
        "real_token_share": round(real_share, 4),
        "cut_turns": examples.cut,
        "devices": devices.describe(),
    }
    return replace(model, params=best), summary
