"""Several hosts on one job. All run the same program; one of them, the leader, writes."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from assist_jax.config import HostConfig
from assist_jax.errors import UserError


def join(config: HostConfig) -> None:
    """Connects this process to the others. It must come before any other use of JAX."""
    try:
        if config.coordinator == "auto":
            jax.distributed.initialize()
        else:
            jax.distributed.initialize(
                config.coordinator,
                config.num_hosts,
                config.host_id,
                cluster_detection_method="deactivate",
                coordinator_bind_address=config.coordinator,
            )
    except (ValueError, RuntimeError) as error:
        raise UserError(
            f"--coordinator={config.coordinator} could not be joined ({str(error).splitlines()[0]}); give every host "
            "the first one's ADDRESS:PORT, --num_hosts and its own --host_id"
        ) from error


def is_leader() -> bool:
    """Whether this is the host that writes. A lone process is."""
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Every host's JSON-like `value`, in the hosts' order. No host goes on until all have called it."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(2 ** max(10, longest.bit_length()))  # Each new size would be compiled.
    return [json.loads(part.tobytes()) for part in multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))]


def lead(action: Callable[[], Any]) -> None:
    """Has the leader alone run `action`, while the others wait. If it is refused, they all stop with its message."""
    if jax.process_count() == 1:
        action()
        return
    gather(None)  # Else a slow host could find the result there already, and take another path.
    refusal = None
    try:
        if is_leader():
            action()
    except (UserError, OSError) as error:
        refusal = str(error)
    if refusal := gather(refusal)[0]:
        raise UserError(refusal)
