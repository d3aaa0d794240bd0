"""`audit` as two functions: one finds suspect labels, and the other applies a review of them."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from assist_jax.auditing import corrected, label_studio
from assist_jax.auditing.adding import add_review
from assist_jax.auditing.audited import Audited, is_prepared
from assist_jax.auditing.decisions import Review, read_review, review_of
from assist_jax.auditing.fixes import check_new_values, fitted
from assist_jax.auditing.history import Applied, History, concerning, read_applied, read_history, settled_in, standing
from assist_jax.auditing.review_page import MOST_DIALOGUES, apply_command, write_review
from assist_jax.console import log, shows_progress
from assist_jax.corpus import jsonl
from assist_jax.corpus.collection import Collection
from assist_jax.corpus.files.in_memory import Data
from assist_jax.corpus.gaps import has_gaps
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.dialogue import Dialogue, count_turns, labelled_pairs
from assist_jax.errors import UserError
from assist_jax.models.locations import BASE
from assist_jax.options import AuditOptions, TableOptions
from assist_jax.preparing import Corpus, load_corpus
from assist_jax.runs.api import opened, run_config
from assist_jax.scoring.outside_labels import read_outside_states
from assist_jax.settings import Location, Settings, named
from assist_jax.storage.ownership import check_outputs, writing_outputs

if TYPE_CHECKING:
    from assist_jax.auditing.second_opinion import SecondOpinion
    from assist_jax.auditing.suspects import Draft, Suspect
    from assist_jax.models.model import Model

_NAMED = 50
"""How many of the unlabelled dialogues the summary names."""
_Audit = tuple[list["Suspect"], bool, Callable[[], "Model"]]
"""The suspects, whether their scores are calibrated, and what gives the tracker for the unlabelled dialogues."""


@dataclass(frozen=True, repr=False)
class CorrectedCorpus(Corpus):
    """A corpus with a review applied, which `fit` and `find_label_errors` take like any other.

    Its `summary` is what `audit --apply --json` prints. The dialogues of a lone file are its `train` split, and those
    of them that were checked are its `dev` split.

    Attributes:
        dialogues: The audited dialogues with their fixes, as dicts in our file format.
        history: What its reviews have decided. A later audit does not list those labels and dialogues.
        original: The labels that the first of those reviews was made on, with their own history.
    """

    dialogues: list[dict[str, Any]] = field(default_factory=list)
    history: Review = field(default_factory=Review)
    original: tuple[Audited, History] | None = None

    def save(self, folder: Location, overwrite: bool = False) -> "CorrectedCorpus":
        """Writes the corpus as a prepared folder, with the record of its reviews, and returns it with that `folder`.

        Args:
            folder: Where to write it. A folder that holds this very corpus is left as it is.
            overwrite: Whether to replace another prepared corpus that is there.
        """
        path = Path(folder).expanduser()
        corrected.save_folder(path, self.splits, self.schema, self.history, overwrite, self.inputs)
        return replace(self, folder=path)


def find_label_errors(
    corpus: Corpus | Data | None = None,
    *,
    recipe: Location | None = None,
    run_dir: Location | None = None,
    model: Location | None = None,
    out: Location | None = None,
    report: Location | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
    """Ranks the labels that trackers disagree with, as `assist-jax audit` does.

    The trackers are a run's. If no run with a clean set is named, two are trained on the labels themselves, and kept
    under `run_dir`.

        suspects = find_label_errors("noisy.csv")

        fit(corpus, recipe="demo", run_dir="runs/mine")
        suspects = find_label_errors(corpus, recipe="demo", run_dir="runs/mine", report="review.html")

    Args:
        corpus: The corpus as `fit` takes it, such as the result of `load_corpus` or a prepared folder. Dialogues
            that have no clean split are taken as `input`. The default is the `data` flag.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        **flags: The other flags of `audit`. `run_dir` or `model` names the trackers, and `split` the labels, which
            are by default the training split's. `input` gives other labels instead: a path, a list of dicts or a
            DataFrame. `out`, `report` and `label_studio` name the files to write. `pseudo_labels` names a file of
            another model's labels, as further evidence.

    Returns:
        A dict for each suspect, with the likeliest error first. It has the dialogue's `id`, the `turn` at which the
        error begins, the `slot`, its `label`, the trackers' `suggestion` and a `score` from 0 to 1. None stands for
        an empty slot. `split` and `text_digest` keep it from being applied to another dialogue with the same id.
    """
    flags |= named(run_dir=run_dir, model=model, out=out, report=report)
    return audit_labels(corpus, recipe=recipe, **flags)[0]


def draft_labels(
    corpus: Corpus | Data | None = None,
    *,
    recipe: Location | None = None,
    schema: Location | Mapping[str, Any] | None = None,
    run_dir: Location | None = None,
    model: Location | None = None,
    report: Location | None = None,
    **flags: Any,
) -> list[dict[str, Any]]:
    """Ranks the dialogues that lack labels by how much checking them would teach, as `assist-jax audit` does.

        drafts = draft_labels("logs.jsonl", schema={"city": {}, "date": {"type": "date"}}, report="review.html")

    The arguments are those of `find_label_errors`. If there is no label at all, `schema` describes the slots to the
    base tracker.

    Returns:
        Each dialogue in our file format, with a tracker's states at its unlabelled turns. Its `doubt` is the number of
        mistakes that the tracker expects to have made, and the most doubtful comes first.
    """
    flags |= named(schema=schema, run_dir=run_dir, model=model, report=report)
    return audit_labels(corpus, recipe=recipe, **flags)[2]


@shows_progress
def audit_labels(
    corpus: Corpus | Data | None = None, *, recipe: Location | None = None, **flags: Any
) -> tuple[list[dict[str, Any]], dict[str, Any], list[dict[str, Any]]]:
    """Returns what `find_label_errors` does, the summary that `audit --json` prints, and what `draft_labels` does."""
    settings, corpus, source = _arguments(corpus, recipe, flags)
    if corpus is not None and "dev" in corpus.splits and not settings.command.model:
        corpus = replace(corpus, folder=Path(run_config(settings, corpus).data).expanduser())
        settings = Settings(recipe, **settings.own | {"data": corpus.folder})
    command = settings.command
    out, report, tasks = map(_path, (command.out, command.report, settings.of(AuditOptions).label_studio))
    task_files = [tasks, label_studio.config_path(tasks)] if tasks else []
    outputs: dict[str, Path | list[Path] | None] = {"out": out, "report": report, "label_studio": task_files}
    check_outputs(outputs, [source])  # Reading may take long, and shows only then what else is an input.
    audited = _audited(settings, corpus, source)
    history = _history(settings, audited, corpus)
    if command.schema and not any(labelled_pairs(audited.dialogues)) and _lacks_clean_set(settings, audited, corpus):
        settings = Settings(recipe, **settings.own | {"model": BASE})
    inputs = [*audited.inputs, *history.files, command.model, _schema(settings), settings.run.pseudo_labels]
    with writing_outputs(outputs, [*inputs, *(corpus.inputs if corpus else ())]):
        from assist_jax.auditing.suspects import suspect_records, worth_cleaning, write_suspects

        audit = _own_audit if _lacks_clean_set(settings, audited, corpus) else _run_audit
        found, calibrated, drafter = audit(settings, audited)
        drafts = _drafts(drafter, audited, history)
        is_settled = settled_in(history.whole, audited)
        suspects = [s for s in found if not is_settled(s.id, s.turn, s.slot, s.label)]
        summary = {
            "corpus": audited.title,
            "dialogues": len(audited.dialogues),
            "turns": count_turns(audited.dialogues),
            "suspects": len(suspects),
            "settled": len(found) - len(suspects),
            "calibrated": calibrated,
            "expected_errors": round(sum(suspect.score for suspect in suspects), 1),
            "top": [suspect._asdict() for suspect in suspects[:10]],
            "clean_next": worth_cleaning(suspects),
            "unlabelled": len(drafts),
            "label_next": [{"id": dialogue.id, "doubt": doubt} for dialogue, doubt in drafts[:_NAMED]],
        }
        records = suspect_records(suspects, audited)
        if out:
            write_suspects(out, records)
        if tasks:
            label_studio.write_tasks(tasks, records, audited.dialogues)
        if report:
            most = settings.given.get("report_dialogues", MOST_DIALOGUES)
            applied = read_applied(audited, audited.beside, history.own) if audited.on_disk else Applied()
            earlier = standing(audited, history.own, applied.review)
            command_line = apply_command(audited, settings.given)
            write_review(report, summary, suspects, audited, most, command_line, earlier, drafts)
    if written := [str(path) for path in (out, report, *task_files) if path]:
        log.info(f"wrote {' and '.join(written)}")
    return records, summary, [jsonl.dialogue_record(dialogue) | {"doubt": doubt} for dialogue, doubt in drafts]


@shows_progress
def apply_review(
    decisions: Location | Iterable[Mapping[str, Any]],
    corpus: Corpus | Data | None = None,
    *,
    recipe: Location | None = None,
    save: bool = False,
    out: Location | None = None,
    allow_new: bool | None = None,
    overwrite: bool | None = None,
    **flags: Any,
) -> CorrectedCorpus:
    """Applies a review to a copy of the corpus, as `assist-jax audit --apply` does. It needs no model.

        better = apply_review([suspect for suspect in suspects if suspect["score"] > 0.8], corpus)
        fit(better, recipe="demo", run_dir="runs/better")

    Reviews add up. A copy that is written keeps the reviews that made it, and in memory you give the result of one
    call as the `corpus` of the next. A conflict with an earlier review is refused, unless `overwrite` is set.

    Args:
        decisions: The file that the review page or Label Studio exported, or its records as a list of dicts or a
            DataFrame. The records of `find_label_errors` count as accepted.
        corpus: The corpus that was audited, given as to `find_label_errors`.
        recipe: The name of a recipe, or the path of a flagfile. The other arguments override it.
        save: Whether to write the corrected copy beside the original if `out` names no other place.
        **flags: The other flags of `audit`, such as `split`, `input`, `out`, `overwrite` and `allow_new`.

    Returns:
        The corrected corpus, in which the checked training dialogues have moved to the clean set.
    """
    flags |= named(out=out, allow_new=allow_new, overwrite=overwrite)
    settings, corpus, source = _arguments(corpus, recipe, flags)
    audited, review = _audited(settings, corpus, source), _review(decisions)
    if not (review.lines or review.withdrawn):
        log.warning("the review holds no decision, so it changes no label")
    out, overwrite = _path(settings.command.out) or (audited.beside if save else None), settings.run.overwrite
    history, applied = _history(settings, audited, corpus), Applied()
    original = (audited, history)
    if isinstance(corpus, CorrectedCorpus) and corpus.original and source is None:
        original = corpus.original
        if not out and _was_made_on(original[0], review, audited, corpus.history):
            (audited, history), applied = original, Applied(corpus.history)
    review = fitted(review, audited.dialogues, audited.split)
    read = [decisions] if isinstance(decisions, str | os.PathLike) else []
    inputs = (*audited.inputs, *history.files, *read, *(corpus.inputs if corpus else ()))
    if out:
        corrected.check_destination(audited, out, inputs)
        applied = read_applied(audited, out, history.own)
    if applied.unexplained and not overwrite:
        raise UserError(
            f"{out} exists, and holds {applied.unexplained}, which neither {audited.title} nor a recorded review "
            "accounts for; name another with --out, or add --overwrite to give that up"
        )
    check_new_values(audited, review.decisions, applied.review, settings.of(AuditOptions).allow_new)
    total = add_review(audited, review, history, applied, overwrite)
    dialogues, checked = total.splits[audited.home], total.checked[audited.home]
    unchecked = corrected.before_check(audited, total.checked["train"], history.own)
    splits = corrected.with_clean_set(total.splits, total.checked["train"], unchecked)
    fixes = [decision for decision in review.decisions if decision.is_fix]
    summary = {
        "out": out and str(out),
        "fixes": len({(fix.id, fix.slot, fix.turn) for fix in fixes}),
        "labels": len({(fix.id, fix.slot, turn) for fix in fixes for turn in fix.turns}),
        "kept": len({(d.id, d.slot, d.turn) for d in review.decisions if not d.is_fix}),
        "earlier": total.earlier,
        "checked": len(checked),
        "moved_to_dev": len(audited.splits["train"]) - len(splits["train"]) if audited.schema else 0,
        "clean_ids": str(corrected.clean_ids_path(out)) if out and checked and not audited.schema else None,
        "noisy_dev": str(corrected.noisy_dev_path(out)) if out and unchecked and not audited.schema else None,
    }
    result = CorrectedCorpus(
        splits,
        corrected.corrected_schema(audited, splits),
        summary,
        inputs=inputs,
        dialogues=list(map(jsonl.dialogue_record, dialogues)),
        history=total.record,
        original=original,
    )
    if out and audited.schema:
        return result.save(out, overwrite=True)  # It holds all that the copy there does.
    if out:
        ids = [dialogue.id for dialogue in dialogues if dialogue.id in checked]
        corrected.save_file(out, dialogues, ids, total.record, inputs, unchecked)
    return result


def _was_made_on(original: Audited, review: Review, copy: Audited, record: Review) -> bool:
    """Tells whether a review that is given a corrected `copy` was made on its original, as a second reviewer's is."""

    def fits(audited: Audited) -> bool:
        try:
            fitted(review, audited.dialogues, audited.split)
        except UserError:
            return False
        return True

    takes_back = any(line.serial in review.withdrawn for line in record.lines)
    return original.home == copy.home and (takes_back or not fits(copy)) and fits(original)


def _arguments(corpus: Any, recipe: Location | None, flags: dict[str, Any]) -> tuple[Settings, Corpus | None, Any]:
    """Returns the settings, the corpus if it is an object, and the labels to audit if they are not the corpus's."""
    source = flags.pop("input", None)
    if isinstance(corpus, str | os.PathLike) and is_prepared(Path(corpus).expanduser()):
        corpus, flags = None, flags | {"data": corpus}
    settings = Settings(recipe, **flags)
    beside = Path(settings.run.run_dir, "data").expanduser()
    if corpus is None and settings.run.run_dir and not settings.run.data and beside.is_dir():
        settings = Settings(recipe, **flags | {"data": beside})  # That is where `pipeline` put it.
    if corpus is not None and not isinstance(corpus, Corpus):
        if source is not None or _has_clean_split(corpus, settings):
            corpus = load_corpus(corpus, recipe=recipe, **flags | {"out": None})
        else:
            corpus, source = None, corpus
    if source is None and corpus is None and "data" not in settings.own:
        source = settings.command.input
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    # The demo recipe names its generated corpus as the input, and means the prepared folder that was made from it.
    return settings, corpus, None if isinstance(source, str) and source in ("", "demo") else source


def _has_clean_split(data: Data, settings: Settings) -> bool:
    if settings.given.get("clean_ids") or (isinstance(data, str) and data == "demo"):
        return True
    return Collection(data, settings.of(TableOptions), keep_empty=True).split("dev") is not None


def _audited(settings: Settings, corpus: Corpus | None, source: Any) -> Audited:
    split = settings.given.get("split")
    if source is not None:
        return Audited.of_file(source, split, settings.of(TableOptions))
    if corpus is not None and corpus.folder is None:
        return Audited.of_splits(corpus.splits, corpus.schema, split or "train")
    folder = (corpus and corpus.folder) or settings.required("data", "DIR, or --input=FILE")
    return Audited.of_folder(Path(folder).expanduser(), split or "train")


def _history(settings: Settings, audited: Audited, corpus: Corpus | None) -> History:
    named = _path(settings.of(AuditOptions).reviewed)
    if corpus is None or audited.schema is None:
        return read_history(audited, named)
    if isinstance(corpus, CorrectedCorpus):
        return read_history(audited, named, known=corpus.history)
    return read_history(audited, named, corpus.inputs)


def _review(decisions: Any) -> Review:
    if isinstance(decisions, str | os.PathLike):
        return read_review(Path(decisions).expanduser())
    if isinstance(decisions, Mapping) or not isinstance(decisions, Iterable):
        raise UserError("the decisions must be the path of a file, a list of dicts or a DataFrame")
    return review_of(decisions.to_dict("records") if hasattr(decisions, "to_dict") else decisions)


def _lacks_clean_set(settings: Settings, audited: Audited, corpus: Corpus | None) -> bool:
    """Tells whether the audit must train its own trackers, as the flags name neither a model nor a run with dev."""
    if settings.command.model:
        return False
    if corpus is not None:
        return "dev" not in corpus.splits
    if audited.prepared:
        return not audited.prepared.has("dev")
    # A recipe names a prepared folder whether or not anyone has made it.
    data = Path(settings.run.data).expanduser()
    return not (settings.run.data and data.exists() and Prepared(data).has("dev"))


def _own_audit(settings: Settings, audited: Audited) -> _Audit:
    """Audits with trackers that are trained for that."""
    from assist_jax.auditing.judges import CrossFit
    from assist_jax.auditing.suspects import cross_fitted_suspects
    from assist_jax.runs.choices import choose
    from assist_jax.runtime.devices import Devices

    if not any(labelled_pairs(audited.dialogues)):
        raise UserError(
            f"no label of {audited.title} fills a slot, so there is nothing to learn from; check --columns, "
            "or describe the slots of unlabelled dialogues with --schema=FILE"
        )
    if "://" in (parent := settings.run.run_dir or "runs"):
        raise UserError("an audit without a clean set keeps its trackers on a disk; name a local --run_dir")
    dialogues = audited.with_other_splits(settings.of(TableOptions))
    choices = choose({"train": dialogues}, settings.given, Devices().platform)
    config = settings.run.changed(**{name: own.value for name, own in choices.items() if name not in settings.given})
    epochs = settings.of(AuditOptions).fold_epochs
    trackers = CrossFit(dialogues, audited.values, config, epochs, Path(parent, "audit").expanduser())
    opinion = _second_opinion(settings, audited, trackers.schema)
    log.info(f"audit: there is no run with a clean set, so it uses trackers of its own, in {trackers.folder}")
    return *cross_fitted_suspects(trackers, _labelled(audited), Devices(), opinion), lambda: trackers.judge_of(0)


def _run_audit(settings: Settings, audited: Audited) -> _Audit:
    """Audits with the trackers that the flags name."""
    from assist_jax.auditing.suspects import find_suspects
    from assist_jax.runtime.devices import Devices

    models, clean = _trackers(settings)
    opinion = _second_opinion(settings, audited, models[0].schema)
    found = find_suspects(models, labelled, clean, Devices(), opinion) if (labelled := _labelled(audited)) else []
    return found, bool(clean), lambda: models[0]


def _labelled(audited: Audited) -> list[Dialogue]:
    return [dialogue for dialogue in audited.dialogues if not has_gaps(dialogue)]


def _drafts(tracker: Callable[[], "Model"], audited: Audited, history: History) -> "list[Draft]":
    """Returns the drafts of the dialogues that lack labels, and that nobody has checked since."""
    from assist_jax.auditing.suspects import drafts_of
    from assist_jax.runtime.devices import Devices

    checked = {mark.id for mark, _ in concerning(Review.of(history.whole.checked), audited)}
    waiting = [dialogue for dialogue in audited.dialogues if has_gaps(dialogue) and dialogue.id not in checked]
    return drafts_of(tracker().predictor(Devices(), ranked=True), waiting) if waiting else []


def _second_opinion(settings: Settings, audited: Audited, known: Schema) -> "SecondOpinion | None":
    """Reads `--pseudo_labels`, if it is given. Its values may be the audited corpus's, or `known` to the trackers."""
    from assist_jax.auditing.second_opinion import SecondOpinion

    if not (path := settings.run.pseudo_labels):
        return None
    schema = build_schema(audited.dialogues, known.index, "", audited.values)
    states = read_outside_states(path, audited.dialogues, schema, split=audited.split or "test")
    return SecondOpinion(audited.dialogues, states, schema)


def _trackers(settings: Settings) -> "tuple[list[Model], list[Dialogue]]":
    """Returns the trackers that the flags name, and the clean dialogues that none of them trained on."""
    from assist_jax.auditing.judges import audit_models
    from assist_jax.models.loading import load_model
    from assist_jax.runtime.devices import keep_compilations

    keep_compilations()
    if settings.command.model:
        return [load_model(settings.command.model, _schema(settings) if settings.command.model == BASE else None)], []
    with opened(settings, settings.run, exclusive=False) as run:
        return audit_models(run)


def _schema(settings: Settings) -> Any:
    """Returns `--schema` as it was given, which in Python may be its content."""
    return settings.own.get("schema") or settings.command.schema


def _path(name: str | None) -> Path | None:
    return Path(name).expanduser() if name else None
