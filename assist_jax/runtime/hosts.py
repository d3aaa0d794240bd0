"""Lets several hosts share one job. All of them run the same program, and only the first, the leader, writes."""

import json
import signal
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils

from assist_jax.config import HostConfig
from assist_jax.errors import UserError


def join(config: HostConfig) -> None:
    """Connects this process to the job's other processes. Call it before any other use of JAX.

    Args:
        config: The first host's address and this host's number, or `auto` to have JAX find them.

    Raises:
        UserError: If the job cannot be joined.
    """
    handler = signal.getsignal(signal.SIGTERM)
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
    # JAX has now taken SIGTERM, to stop all hosts at the same step. A lone host never asks JAX about it, so it takes
    # the signal back.
    if jax.process_count() == 1 and threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, signal.SIG_DFL if handler is None else handler)


def is_leader() -> bool:
    """Tells whether this is the host that writes files and prints. A lone process is the leader."""
    return jax.process_index() == 0


def gather(value: Any) -> list[Any]:
    """Returns every host's JSON-like `value`, in the hosts' order. No host goes on until all have called it."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.int32(len(text))).max())
    padded = text.ljust(2 ** max(10, longest.bit_length()))  # Each new size would be compiled.
    return [json.loads(part.tobytes()) for part in multihost_utils.process_allgather(np.frombuffer(padded, np.uint8))]


def lead(action: Callable[[], Any]) -> None:
    """Runs `action` on the leader while the other hosts wait. Every host must call this.

    Raises:
        UserError: On every host, if the action raised a `UserError` or an `OSError` on the leader of several.
    """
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
