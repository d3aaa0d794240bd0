"""The flags, and what every command does around its `main`.

Every command knows every flag, so that one recipe serves all stages.
"""

import io
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args

from absl import app, flags, logging

from assist_jax.allocator import keep_freed_memory
from assist_jax.config import (
    BenchmarkConfig,
    HostConfig,
    ModelConfig,
    RunConfig,
    ScoringConfig,
    TrainingConfig,
    all_settings,
    number_or_name,
)
from assist_jax.console import log, show_messages
from assist_jax.corpus.options import SplitOptions, TableOptions
from assist_jax.errors import Preempted, UserError
from assist_jax.reports.score_tables import TABLES
from assist_jax.studies.config import StudyConfig

FLAGS = flags.FLAGS


class _NumberOrName(flags.ArgumentParser):  # type: ignore[type-arg]
    def parse(self, argument: str) -> float | str:
        return number_or_name(argument)


_RUN_GROUPS = (RunConfig, ModelConfig, TrainingConfig)
_DEFINERS: dict[Any, Callable[..., Any]] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
    float | str: partial(flags.DEFINE, _NumberOrName(), serializer=flags.ArgumentSerializer()),
}
for _field in all_settings(
    *_RUN_GROUPS, ScoringConfig, StudyConfig, HostConfig, BenchmarkConfig, TableOptions, SplitOptions
):
    _kind = _field.type if _field.type in _DEFINERS else get_args(_field.type)[0]
    _choices = f" One of: {', '.join(_field.metadata['choices'])}." if _field.metadata["choices"] else ""
    _DEFINERS[_kind](_field.name, _field.default, _field.metadata["help"] + _choices)

flags.DEFINE_string(
    "recipe", None, "A recipe that ships with the package: --recipe=demo is --flagfile=launch/demo.cfg."
)
flags.DEFINE_string("input", None, "A corpus: a file, a folder, a zip, multiwoz2.4, multiwoz2.1, multiwoz2.0 or demo.")
flags.DEFINE_string("train", None, "The noisy split: a file, or a corpus that holds it.")
flags.DEFINE_string("dev", None, "The clean split: a file, or a corpus that holds it.")
flags.DEFINE_string("test", None, "The test split: a file, or a corpus that holds it.")
flags.DEFINE_string("schema", None, 'Further slots and candidates, as JSON: {"slot": ["value", ...]}.')
flags.DEFINE_string("out", None, "The folder that prepare writes (unset: --data), or what predict or audit writes.")
flags.DEFINE_string("model", None, "A model folder, such as RUN_DIR/primary.")
flags.DEFINE_enum("stage", None, ["aux", "primary", "baseline"], "The model to train or evaluate.")
flags.DEFINE_enum(
    "split",
    "test",
    ["train", "dev", "heldout", "test"],
    "The dialogues to evaluate, predict, score or audit. For audit without --input, unset is train.",
)
flags.DEFINE_string("predictions", None, "The files to score, separated by commas.")
flags.DEFINE_string("gold", None, "Gold states: a file, or a corpus with --split. Unset: those in the predictions.")
flags.DEFINE_string("table", "scores", f"The table to print and export. One of: {', '.join(TABLES)}.")
flags.DEFINE_string("export", None, "Files to write the table to, separated by commas: .csv, .md or .tex.")
flags.DEFINE_string("report", None, "A self-contained HTML page to write.")
flags.DEFINE_string("apply", None, "For audit: the decisions from the review page, or suspects to accept as they are.")
flags.DEFINE_string("host", "127.0.0.1", "The address that serve listens on.")
flags.DEFINE_integer("port", 8000, "The port that serve listens on; 0 takes a free one.", 0, 65535)
flags.DEFINE_bool("json", False, "Print one JSON object instead of a table.")


def run(main: Callable[[], None], many_hosts: bool = False) -> NoReturn:
    """Runs a command, which may be one for `many_hosts`. A user's mistake ends it with one line and status 2."""
    keep_freed_memory()
    show_messages()
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # It would say that PyTorch is missing.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Slot names may be beyond the terminal's encoding.
    # absl's --help shows the key flags of the main module.
    for flag in FLAGS.get_flags_for_module(__name__):
        FLAGS.register_key_flag_for_module(sys.argv[0], flag)
    try:
        app.run(lambda _: _on_hosts(main, many_hosts), flags_parser=_parse)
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
        print(f"stopped by SIGTERM; {stop}, and the same command goes on from there", file=sys.stderr)
        sys.exit(143)
    except (MemoryError, RuntimeError, ValueError) as error:
        if not isinstance(error, MemoryError) and not re.search("RESOURCE_EXHAUSTED|[Oo]ut of memory", str(error)):
            raise
        fail(
            f"out of memory ({str(error)[:120]}); split each step with --accumulate={2 * FLAGS.accumulate}, compute "
            "layers twice with --remat, or lower --batch_size. The first two go on from the last checkpoint"
        )


def _on_hosts(main: Callable[[], None], many_hosts: bool) -> None:
    config = HostConfig(**_values(HostConfig))
    if config.coordinator:
        if not many_hosts:
            raise UserError("this command runs on one host; leave out --coordinator")
        from assist_jax import hosts

        # The library that connects CPU hosts prints to standard output, which is the result's alone.
        sys.stdout = os.fdopen(os.dup(1), "w", buffering=1, errors="backslashreplace")
        os.dup2(2, 1)
        hosts.join(config)
        if not hosts.is_leader():
            log.disabled, sys.stdout = True, io.StringIO()
    main()


def fail(message: str) -> NoReturn:
    """Exits as a command does after a user's mistake."""
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(2)


def run_config() -> RunConfig:
    """The parsed flags."""
    return RunConfig.from_flat(**_values(*_RUN_GROUPS))


def scoring_config() -> ScoringConfig:
    """The parsed flags of `score`."""
    return ScoringConfig(**_values(ScoringConfig))


def benchmark_config() -> BenchmarkConfig:
    """The parsed flags of `benchmark`."""
    return BenchmarkConfig(**_values(BenchmarkConfig))


def study_config() -> StudyConfig:
    """The parsed flags of `study`."""
    return StudyConfig(**_values(StudyConfig))


def table_options() -> TableOptions:
    """The parsed flags about spreadsheets."""
    return TableOptions(**_values(TableOptions))


def split_options() -> SplitOptions:
    """The parsed flags that make splits."""
    return SplitOptions(**_values(SplitOptions))


def required(name: str, example: str) -> str:
    """The value of a flag that this command cannot do without."""
    if not FLAGS[name].value:
        raise UserError(f"--{name} is missing; pass --{name}={example}")
    return str(FLAGS[name].value)


def own_input() -> bool:
    """Whether `--input` names a corpus other than the demo's, which its recipe names for every command."""
    return FLAGS.input not in (None, "", "demo")


def split_files() -> dict[str, str]:
    """The splits that were given as files."""
    return {split: str(FLAGS[split].value) for split in ("train", "dev", "test") if FLAGS[split].value}


def recipes() -> dict[str, Path]:
    """The recipes by name: inside an installed package, or in launch/ of a checkout."""
    package = Path(__file__).parent
    folder = package / "recipes" if (package / "recipes").is_dir() else package.parent / "launch"
    return {path.stem: path for path in sorted(folder.glob("*.cfg"))}


def _values(*groups: type) -> dict[str, Any]:
    return {field.name: FLAGS[field.name].value for field in all_settings(*groups)}


def _parse(argv: list[str]) -> list[str]:
    words, expanded = iter(argv[1:]), argv[:1]
    for word in words:
        flag, equals, name = word.partition("=")
        if flag in ("--recipe", "-recipe"):
            name = (name if equals else next(words, "")).removesuffix(".cfg")
            if name not in recipes():
                raise UserError(f"--recipe={name} is not known; use one of {', '.join(recipes())}")
            word = f"--flagfile={recipes()[name]}"
        expanded.append("--profile=profile" if word == "--profile" else word)
    FLAGS.set_default("verbosity", logging.WARNING)  # JAX and Orbax are talkative.
    try:
        rest = FLAGS(expanded)
    except (flags.Error, UnicodeDecodeError) as error:
        raise UserError(f"{str(error).removeprefix('ERROR:: ').rstrip('.')}; --help lists the flags") from None
    if len(rest) > 1:
        raise UserError(f"{rest[1]!r} is not a flag; write flags as --name=value")
    if FLAGS.recipe:
        raise UserError("--recipe cannot stand in a flagfile; include the recipe there with --flagfile=PATH")
    logging.set_verbosity(FLAGS.verbosity)  # Else absl goes back to INFO when the app starts.
    return rest
