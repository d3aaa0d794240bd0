"""Trains a tracker for some epochs and keeps the best one."""

import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from assist_jax.config import TrainingConfig
from assist_jax.console import log
from assist_jax.encoders.loading import Params
from assist_jax.errors import Preempted
from assist_jax.models.model import Model
from assist_jax.runtime.devices import Devices
from assist_jax.training.batches import TrainingSet, prefetch
from assist_jax.training.checkpoints import Checkpointer, Preemption, Progress, all_finite, load_checkpoint
from assist_jax.training.meta import Meta
from assist_jax.training.monitor import Monitor
from assist_jax.training.trainer import Trainer


@dataclass(frozen=True)
class Job:
    """The settings of one stage's training. `stage` is what messages call it."""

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
    saved: Callable[[], None] = lambda: None
    """Called in the background after each checkpoint."""
    meanwhile: Callable[[], None] | None = None
    """Work that `validate` needs, which a thread does while the step compiles and the first epoch runs."""
    max_steps: int | None = None
    """If set, the epoch in which this step falls ends there, and is the last."""
    margin: float = 0.0
    """An earlier epoch is kept only if it scores at least this much more than every later one."""


def kept_score(summary: Mapping[str, Any]) -> float:
    """Returns the validation score of the epoch that a training kept, from the summary that `fit` gave."""
    return float(summary["validation_scores"][summary["best_epoch"] - 1])


def fit(model: Model, data: TrainingSet, job: Job, devices: Devices) -> tuple[Model, dict[str, Any]]:
    """Trains a model, and goes on from `job.checkpoint` if there is one.

    Args:
        model: The model to start from.
        data: The examples, and the weights of their labels.
        job: The schedule, the validation, and where logs and checkpoints go.
        devices: The devices to train on.

    Returns:
        The model at its best epoch, and a summary of the training.

    Raises:
        Preempted: After SIGTERM, once the last step has been saved.
    """
    config, turns_an_epoch = job.config, len(data.examples) // data.copies
    trainer = Trainer(model, data, config, job.epochs, job.learning_rate, devices, job.meta)
    _announce(job, trainer, turns_an_epoch, devices)
    steps, progress, best = trainer.steps, Progress(), model.params
    last_step = min(steps * job.epochs, job.max_steps or steps * job.epochs)
    epochs = -(-last_step // steps)
    if job.checkpoint.exists():
        progress, (trainer.state, best) = load_checkpoint(job.checkpoint, (trainer.state, best))
        log.info(f"{job.stage}: resumed at step {progress.step}")
    trainer.start()
    ahead = ThreadPoolExecutor(1, thread_name_prefix="ahead").submit(job.meanwhile) if job.meanwhile else None

    saved_at = time.monotonic()
    began = saved_at - progress.seconds
    turns_done = turns_an_epoch * progress.step // steps
    monitor = Monitor(job.stage, job.logs, job.log_steps, turns_an_epoch * last_step // steps, turns_done)
    checkpointer = Checkpointer(job.checkpoint, job.saved)

    def report() -> None:
        progress.step_seconds += monitor.report(progress.step, float(trainer.rates[progress.step - 1]))
        progress.seconds = time.monotonic() - began

    preemption, stopping = Preemption(), threading.Lock()
    first_step = safe_step = progress.step

    def stop() -> NoReturn:
        nonlocal safe_step
        with stopping:
            if progress.step > safe_step:
                report()
                checkpointer.save(progress, trainer.state, best)
                checkpointer.wait()
                safe_step = progress.step
        raise (Preempted(f"{job.stage} is saved at step {safe_step}") if safe_step else Preempted()) from None

    with closing(monitor), closing(checkpointer), ExitStack() as listening:
        try:
            while (epoch := len(progress.epochs)) < min(epochs, progress.best_epoch(job.margin) + config.patience):
                for batch, turns in prefetch(trainer.batch, range(progress.step, min((epoch + 1) * steps, last_step))):
                    line_due = monitor.add(trainer.step(batch), turns)
                    if progress.step == first_step:  # While it compiled, SIGTERM had nothing to wait for.
                        listening.enter_context(preemption)
                    progress.step += 1
                    if preemption.due():
                        raise Preempted
                    save_due = not checkpointer.busy() and time.monotonic() - saved_at >= job.checkpoint_secs
                    if line_due or save_due:
                        report()
                    if save_due:
                        checkpointer.save(progress, trainer.state, best)
                        saved_at = time.monotonic()
                report()
                params = trainer.params(progress.step)
                if not all_finite(params):  # The last step's loss was taken before its update.
                    raise monitor.diverged(progress.step)
                with preemption.at_once(stop):
                    if ahead:
                        ahead.result()
                    score = job.validate(params)
                progress.epochs.append(score)
                best = params if progress.best_epoch(job.margin) == epoch + 1 else best
                monitor.end_epoch(epoch + 1, progress.step, job.validation, config.select_metric, score)
            if preemption.due():
                raise Preempted
        except Preempted:
            stop()
        checkpointer.wait()

    summary = {
        "steps": progress.step,
        "validation": job.validation,
        "validation_metric": config.select_metric,
        "validation_scores": progress.epochs,
        "best_epoch": progress.best_epoch(job.margin),
        "seconds": round(time.monotonic() - began, 1),
        "turns_per_second": round(turns_an_epoch * progress.step / steps / progress.step_seconds, 1),
        "real_token_share": round(trainer.real_share, 4),
        "cut_turns": data.examples.cut,
        "devices": devices.describe(),
        "attention": trainer.kernel.name,
    }
    if job.meta:
        summary["label_weights"] = (np.asarray(trainer.state.weight_sums, np.float64) / progress.step).round(4).tolist()
    return replace(model, params=best), summary


def _announce(job: Job, trainer: Trainer, turns: int, devices: Devices) -> None:
    layout, padded = trainer.batches.layout, trainer.batches.padded
    log.info(
        f"{job.stage}: {turns} turns in {trainer.steps} steps of {padded.rows} x {padded.tokens} tokens an epoch, "
        f"{trainer.real_share:.1%} of them real, on {devices.describe()}, with {trainer.kernel.name} attention"
    )
    if padded != layout:
        parts = f" times --accumulate={job.config.accumulate}" if job.config.accumulate > 1 else ""
        log.warning(
            f"{layout.rows} row(s) a step do not divide among {devices.count} devices{parts}; raise --batch_size"
        )
