"""What every command does around its `main`."""

import gc
import io
import json
import os
import re
import sys
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, NoReturn

from absl import app, flags

from assist_jax.commands.flags import define_flags, given_flags, parse_flags
from assist_jax.commands.help import STAGE_FLAGS, FlagGroups, help_text, ignored_flags
from assist_jax.config import HostConfig
from assist_jax.errors import Preempted, UserError, printable
from assist_jax.runtime.allocator import keep_freed_memory, restart_without_thread_cache
from assist_jax.runtime.console import log, show_messages
from assist_jax.runtime.termination import ending_on_sigterm, farewell
from assist_jax.settings import Settings
from assist_jax.storage.files import stops_cleanly


def run(
    main: Callable[[], None], many_hosts: bool = False, own_flags: FlagGroups | None = None, compiles: bool = False
) -> NoReturn:
    """Runs a command as an absl app. A user's mistake ends it with one line and status 2.

    Args:
        main: The command. It gets its flags from `given_flags`.
        many_hosts: Whether the command can be one of several processes on a job.
        own_flags: What `--help` shows. The command accepts every other flag too.
        compiles: Whether it runs models as a batch job, which every command for many hosts does.
    """
    if many_hosts or compiles:
        restart_without_thread_cache()
    define_flags()
    keep_freed_memory()
    gc.set_threshold(50_000)  # A corpus is millions of objects that live long, which Python would keep going through.
    show_messages()
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that PyTorch is missing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Slot names may be beyond the terminal's encoding.
    if {"--help", "-help", "-h", "-?", "--helpshort"} & set(sys.argv[1:]):
        print(help_text(sys.modules["__main__"].__doc__ or "", own_flags or STAGE_FLAGS))
        sys.exit(0)
    has_dry_run = any("dry_run" in str(group).split() for group in (own_flags or {}).values())

    def warned() -> None:
        if own_flags and (ignored := ignored_flags(sys.argv[1:], own_flags)):
            log.warning(f"this command ignores --{', --'.join(ignored)}; --help lists its own flags")
        main()

    try:
        app.run(lambda _: _on_hosts(warned, many_hosts, has_dry_run, compiles), flags_parser=parse_flags)
    except UserError as error:
        fail(str(error))
    except BrokenPipeError:  # As in `assist-jax score ... | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:
        fail(f"{error.filename or 'a file'}: {error.strerror or error}; check the path, its rights and the free space")
    except KeyboardInterrupt:
        print("\ninterrupted; the same command goes on from the last checkpoint", file=sys.stderr)
        sys.exit(130)
    except Preempted as stop:
        print(farewell(stop), file=sys.stderr)
        sys.exit(143)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
            raise
        parts = 2 * flags.FLAGS.accumulate
        fail(
            f"out of memory ({str(error)[:120]}); split each step with --accumulate={parts}, compute "
            "layers twice with --remat, or lower --batch_size. The first two go on from the last checkpoint"
        )


def _on_hosts(main: Callable[[], None], many_hosts: bool, has_dry_run: bool, compiles: bool) -> None:
    if flags.FLAGS.dry_run and not has_dry_run:
        raise UserError("only pipeline has --dry_run, and this command would do its work; leave the flag out")
    config = Settings(**given_flags() | {"plugins": None}).of(HostConfig)  # A plugin might start JAX too early.
    if config.coordinator:
        if not many_hosts:
            raise UserError("this command runs on one host; leave out --coordinator")
        from assist_jax.runtime import hosts

        # The library that connects CPU hosts prints to standard output, which is the result's alone.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
        os.dup2(2, 1)
        hosts.join(config)
        if not hosts.is_leader():
            log.disabled, sys.stdout = True, io.StringIO()
    if alone := not config.coordinator or config.num_hosts == 1:
        stops_cleanly.set()  # Among several hosts the signal is JAX's.
    with ending_on_sigterm() if alone and (many_hosts or compiles) else nullcontext():
        main()


def fail(message: str) -> NoReturn:
    """Exits as a command does after a user's mistake."""
    print("error:", printable(" ".join(message.splitlines())), file=sys.stderr)
    sys.exit(2)


def show(result: Any, as_text: Callable[[Any], str]) -> None:
    """Prints a command's result: as one JSON object under `--json`, and otherwise as `as_text` gives it."""
    print(json.dumps(result, indent=1) if flags.FLAGS.json else as_text(result))
