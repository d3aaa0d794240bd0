"""Trains a tracker for some epochs and keeps the best one."""

import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import jax
import numpy as np

from assist_jax.batching.examples import Arrays
from assist_jax.batching.prefetch import prefetch
from assist_jax.config import TrainingConfig
from assist_jax.console import log
from assist_jax.devices import Devices
from assist_jax.models.encoders import Params
from assist_jax.models.model import Model
from assist_jax.training.batches import Batches
from assist_jax.training.checkpoints import Progress, load_checkpoint, save_checkpoint
from assist_jax.training.labels import TrainingSet
from assist_jax.training.meta import Meta, initial_meta_state, meta_step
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
    meta: Meta | None = None
    """If set, the weights of the two kinds of label are learned instead of taken from the training set."""


def fit(model: Model, data: TrainingSet, job: Job, devices: Devices) -> tuple[Model, dict[str, Any]]:
    """The model at its best epoch, and a summary of the training. Goes on from `job.checkpoint` if there is one."""
    config, meta = job.config, job.meta
    others = [model.constants, *([meta.clean.per_token] if meta else [])]
    words = UsedWords(model.params, data.examples, model.tokenizer.unk_id, *others)
    examples = words.renumber(data.examples)
    batches = Batches(model.architecture, examples, config.batch_size, config.seed, devices.count)
    layout, padded, steps = batches.layout, batches.padded, batches.steps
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
    controls, constants = devices.replicate((controls, words.renumber_arrays(model.constants)))
    dtype = devices.dtype(config.precision)
    state: Any = initial_state(words.shorten(model.params))
    step, clean = train_step(model.architecture, config, dtype), None
    if meta:
        state = initial_meta_state(state, meta, len(model.schema.slots), config.seed)
        step = meta_step(model.architecture, config, dtype, meta)
        clean = Batches(model.architecture, words.renumber(meta.clean), meta.batch_size, config.seed, devices.count)

    progress, best = Progress(), model.params
    if job.checkpoint.exists():
        progress, (state, best) = load_checkpoint(job.checkpoint, (state, best))
        log.info(f"{job.stage}: resumed at step {progress.step}")
    state = devices.replicate(jax.tree.map(np.array, state))  # A copy: the step writes into what it is given.

    def build(number: int) -> tuple[Arrays, int]:
        batch: Arrays = batches[number] | ({"clean": clean[number]} if clean else {})
        return devices.shard(batch), int(batch["real"].sum())

    saved_at = time.monotonic()
    began = saved_at - progress.seconds
    turns_done = len(examples) * progress.step // steps
    with closing(Monitor(job.stage, job.logs, job.log_steps, len(examples) * job.epochs, turns_done)) as monitor:
        while (epoch := len(progress.epochs)) < min(job.epochs, progress.best_epoch + config.patience):
            for batch, turns in prefetch(build, range(progress.step, (epoch + 1) * steps)):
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
    if meta:
        summary["label_weights"] = (np.asarray(state.weight_sums, np.float64) / progress.step).round(4).tolist()
    return replace(model, params=best), summary
