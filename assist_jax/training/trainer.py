"""Everything that takes a tracker one step further: batches, constants and the jitted step, on their devices."""

from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from assist_jax.batching import Arrays
from assist_jax.config import TrainingConfig
from assist_jax.encoders.loading import Params
from assist_jax.errors import UserError
from assist_jax.models.model import Model
from assist_jax.nn.kernels import Execution, Kernel, choose_kernel
from assist_jax.runtime.devices import Devices
from assist_jax.training.batches import Batches, TrainingSet
from assist_jax.training.meta import Meta, initial_meta_state, meta_step
from assist_jax.training.step import Controls, initial_state, learning_rates, train_step
from assist_jax.training.used_words import FrozenWords, UsedWords, with_words


class Trainer:
    """Holds the batches, the jitted step and the training state of one stage.

    `state` starts on the host, where a checkpoint may replace it. `start` then moves it to the devices.

    Args:
        model: The model to start from.
        data: The examples, and the weights of their labels.
        config: The training settings.
        epochs: The number of epochs that the learning rate's schedule spans.
        learning_rate: The schedule's peak.
        devices: The devices to train on.
        meta: The scheme that learns the labels' weights, if they are learned.
    """

    def __init__(
        self,
        model: Model,
        data: TrainingSet,
        config: TrainingConfig,
        epochs: int,
        learning_rate: float,
        devices: Devices,
        meta: Meta | None = None,
    ) -> None:
        architecture, dtype = model.architecture, devices.dtype(config.precision)
        others = [model.constants, *([meta.clean.per_token] if meta else [])]
        self._words = words = (
            FrozenWords(model.params, model.tokenizer.unk_id)
            if architecture.spec.copying
            else UsedWords(model.params, data.examples, model.tokenizer.unk_id, *others)
        )
        self._devices, self._weight_decay = devices, config.weight_decay
        examples, multiple = words.renumber(data.examples), devices.count * config.accumulate
        self.batches = Batches(
            architecture, examples, config.batch_size, config.seed, multiple, config.row_tokens, data.copies
        )
        self.steps, padded = self.batches.steps, self.batches.padded
        self.real_share = float(examples.lengths.sum()) / (data.copies * self.steps * padded.rows * padded.tokens)
        self.rates = learning_rates(learning_rate, self.steps * epochs, config.warmup_share).astype(np.float32)
        controls = Controls(
            np.pad(self.rates, (0, 2 ** max(16, len(self.rates).bit_length()) - len(self.rates))),
            np.float32(config.head_rate_scale),
            np.float32(config.weight_decay),
            data.weights,
            np.uint32(config.seed),
            np.int32(words.unk_id),
        )
        self._fixed = devices.replicate((words.renumber_arrays(model.constants), controls))
        self.state: Any = initial_state(words.shorten(model.params))
        self._step: Any
        self._clean, self.kernel = None, Kernel()
        if meta is None:
            case = architecture.attention(padded.tokens // padded.blocks, dtype, config.attention_dropout)
            self.kernel = choose_kernel(config.attention, devices, case)
            execution = Execution(self.kernel, config.remat, devices.mesh if devices.count > 1 else None)
            self._step = train_step(architecture, config, dtype, execution)
        else:  # It differentiates a gradient, which only the plain kernel allows.
            check_meta(config, meta.scheme)
            self.state = initial_meta_state(self.state, meta, len(model.schema.slots), config.seed)
            self._step = meta_step(architecture, config, dtype, meta)
            self._clean = Batches(architecture, words.renumber(meta.clean), meta.batch_size, config.seed, devices.count)

    def start(self) -> None:
        """Copies the state to the devices. It is a copy even on a CPU, as the step writes into what it is given."""
        self.state = jax.tree.map(lambda x: self._devices.replicate(np.array(x)), self.state)

    def batch(self, number: int) -> tuple[Arrays, int]:
        """Returns a step's batch on the devices, and its number of turns. This host builds only its own rows."""
        batch = self.batches.share(number, self._devices.host, self._devices.hosts)
        if self._clean:
            batch["clean"] = self._clean.share(number, self._devices.host, self._devices.hosts)
        return self._devices.shard(batch), self.batches.turns(number)

    def step(self, batch: Arrays) -> jax.Array:
        """Starts a step, and returns its loss without waiting for it."""
        loss: jax.Array
        self.state, loss = self._step(self.state, batch, *self._fixed)
        return loss

    def lower(self, batch: Arrays) -> Any:
        """Returns the step's lowered program for this batch, so that it can be inspected."""
        return self._step.lower(self.state, batch, *self._fixed)

    def params(self, steps_taken: int) -> Params:
        """Returns a copy of the weights after `steps_taken` steps, with the whole word table.

        It stays on one host's accelerators if the table is frozen, and is otherwise on the host.
        """
        if isinstance(self._words, FrozenWords) and self._devices.platform != "cpu" and self._devices.hosts == 1:
            return with_words(cast(Params, _copied(self.state.params)), self._fixed[0])
        decay = np.prod(1 - self._weight_decay * self.rates[:steps_taken].astype(np.float64))
        return self._words.restore(jax.tree.map(np.array, self.state.params), float(decay))


@jax.jit
def _copied(params: Params) -> Params:
    copy: Params = jax.tree.map(jnp.copy, params)
    return copy


def check_meta(config: TrainingConfig, scheme: str) -> None:
    """Refuses the settings that MetaASSIST's step cannot follow."""
    if config.optimiser != "adamw":
        raise UserError(f"--alpha={scheme} looks ahead through a step of AdamW; pass --optimiser=adamw")
    if config.accumulate > 1 or config.remat or config.attention not in ("auto", "plain"):
        raise UserError(
            f"--alpha={scheme} cannot use --accumulate, --remat or a fused --attention; lower --batch_size instead"
        )
