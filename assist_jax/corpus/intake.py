"""From whatever a user names to a noisy, a clean and a test split."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from assist_jax.console import log
from assist_jax.corpus import demo
from assist_jax.corpus.checks import check_lists, check_texts, with_usual_spellings, without_other_columns
from assist_jax.corpus.collection import Collection, Part
from assist_jax.corpus.files.in_memory import Data
from assist_jax.corpus.files.notes import Notes
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.files.splits import read_ids, share_of, take
from assist_jax.corpus.gaps import has_gaps
from assist_jax.corpus.multiwoz import has_corrections, is_its_corpus, usual_id
from assist_jax.corpus.noise import with_noise
from assist_jax.corpus.readers import only_source
from assist_jax.corpus.unlabelled import with_gaps
from assist_jax.dialogue import Dialogue, labelled_pairs, require_states
from assist_jax.errors import UserError, some
from assist_jax.options import SplitOptions, TableOptions

SPLITS = ("train", "dev", "test")
_TEST_SHARE = 0.3


def read_split(
    corpus: Data,
    split: str,
    options: TableOptions | None = None,
    keep_empty: bool = False,
    uses_labels: bool = True,
    may_lack_labels: bool = False,
) -> Part:
    """Reads one split of a corpus, checks that it is plausible, and logs how it was read.

    Args:
        corpus: A path or a corpus's name, or dialogues in memory: a DataFrame, or a list of dicts or of `Dialogue`.
        split: The split to take, if the corpus holds several.
        options: The flags that say how files are read.
        keep_empty: Whether to keep dialogues that have no turns.
        uses_labels: Whether the caller uses the states. If not, nothing is said about their spelling.
        may_lack_labels: Whether it is a noisy set, in which blank rows may be unlabelled, and tool calls are labels.
    """
    options = options or TableOptions()
    part = Collection(corpus, options, keep_empty).choose(split)
    check_texts(part)
    parts = without_other_columns({split: part}, options)
    parts = {split: with_gaps(parts[split], options)} if may_lack_labels else parts
    check_lists(parts.values() if uses_labels else ())
    part = (with_usual_spellings(parts, options) if uses_labels else parts)[split]
    log.info(f"{part.name}: read as {part.layout}" + (f" ({part.fields})" if part.fields else ""))
    part.notes.tell(part.name)
    return part


def read_corpus(
    corpus: str | Source | None,
    files: Mapping[str, str | Source],
    table: TableOptions | None = None,
    options: SplitOptions | None = None,
    id_lists: Mapping[str, Source] | None = None,
) -> dict[str, Part]:
    """Reads all splits of a corpus, and logs what reading dropped or changed.

    Args:
        corpus: A path, a corpus's name, `demo`, or None if `files` has every split.
        files: The splits that are taken from elsewhere.
        table: The flags that say how files are read.
        options: The flags that say how splits are made.
        id_lists: The content of `clean_ids` and `test_ids`, where it is in memory.
    """
    options, collections = options or SplitOptions(), dict[str | Source, Collection]()
    parts: dict[str, Part] = {}
    for split, path in files.items():
        collections[path] = collections.get(path) or Collection(path, table)
        parts[split] = collections[path].choose(split)
    if corpus == "demo" and not files:  # The demo recipe names its corpus, which must not mix with a user's own.
        log.info("The demo corpus is generated from templates, with noise added to its training labels.")
        parts = {split: Part(dialogues, "demo", "generated") for split, dialogues in demo.generate().items()}
    elif corpus and corpus != "demo":
        whole = collections.get(corpus) or Collection(corpus, table)
        parts |= {split: part for split in SPLITS if split not in parts and (part := whole.split(split))}
        if "train" not in parts and (options.clean_ids or parts.keys() <= files.keys()):
            lone = whole.choose("train")
            parts = {split: part for split, part in parts.items() if part is not lone} | {"train": lone}
    for part in parts.values():
        check_texts(part)
    table = table or TableOptions()
    parts = without_other_columns(_carved(parts, options, id_lists or {}), table)
    if "train" in parts:
        known = {slot for slot, _ in labelled_pairs(parts["dev"].dialogues)} if "dev" in parts else ()
        parts["train"] = with_gaps(parts["train"], table, known)
    parts = with_usual_spellings(parts, table)
    check_lists(parts.values())
    for notes, name in {part.notes: part.name for part in parts.values()}.items():
        notes.tell(name)
    if "train" not in parts:
        read = "; ".join(f"{p.name} was read as {p.layout}, {len(p.dialogues)} dialogues" for p in parts.values())
        raise UserError(
            f"the train split is missing{f' ({read})' if read else ''}; give the noisy dialogues with "
            "--train=FILE, or one corpus with --input and its checked dialogues' ids with --clean_ids=FILE"
        )
    if "dev" not in parts:
        log.info("The corpus has no clean set. If some dialogues are checked, give --clean_ids=FILE or --dev=FILE.")
    for split, part in parts.items():
        if split != "train" or options.label_noise:
            require_states(part.dialogues, part.name)
    if "dev" not in parts and all(turn.state is None for d in parts["train"].dialogues for turn in d.turns):
        raise UserError(
            f"{parts['train'].name} has no labels, and there is no clean set; check a few dozen dialogues with "
            "assist-jax audit --schema=FILE, or name the states' key with --columns=state=KEY"
        )
    _warn_of_labels(parts)
    if options.label_noise:
        notes = Notes()
        parts["train"] = replace(
            parts["train"], dialogues=with_noise(parts["train"].dialogues, options.label_noise, notes)
        )
        notes.tell("train")
    return {split: parts[split] for split in SPLITS if split in parts}


def _carved(parts: dict[str, Part], options: SplitOptions, id_lists: Mapping[str, Source]) -> dict[str, Part]:
    """Moves the listed dialogues out of train, and a share of the clean ones to test."""
    known = {usual_id(dialogue.id) for part in parts.values() for dialogue in part.dialogues}
    for split, flag, path in (("dev", "clean_ids", options.clean_ids), ("test", "test_ids", options.test_ids)):
        if not path:
            continue
        if split in parts:
            raise UserError(f"--{flag} would make a {split} split, but {parts[split].name} gives one; drop either")
        ids = read_ids(id_lists.get(flag) or only_source(Path(path)), known)
        if unknown := [name for name in ids if name not in known]:
            raise UserError(
                f"--{flag}={path} lists {len(unknown)} id(s) that the corpus lacks: {some(unknown)}; correct them"
            )
        parts = _moved(parts, ids, split, f"--{flag}={path}")
    share = options.test_share if options.test_share is not None else _TEST_SHARE if options.clean_ids else 0
    if "test" in parts and options.test_share:
        raise UserError(f"--test_share would make a test split, but {parts['test'].name} gives one; drop either")
    if "dev" not in parts and options.test_share:
        raise UserError("--test_share divides the clean set, and there is none; give --clean_ids=FILE or --dev=FILE")
    if "test" not in parts and "dev" in parts and (ids := share_of(parts["dev"].dialogues, share)):
        test, dev = take(parts["dev"].dialogues, ids)
        parts = parts | {"dev": replace(parts["dev"], dialogues=dev), "test": replace(parts["dev"], dialogues=test)}
    return parts


def _moved(parts: dict[str, Part], ids: list[str], target: str, flag: str) -> dict[str, Part]:
    """Moves the listed dialogues to `target`: to dev from train, or to test from train and dev."""
    parts, moved = dict(parts), list[Part]()
    for split in SPLITS[: SPLITS.index(target)]:
        if split in parts:
            listed, rest = take(parts[split].dialogues, ids)
            if not rest:
                raise UserError(f"{flag} leaves no dialogue in {split}; list fewer")
            moved += [replace(parts[split], dialogues=listed)] if listed else []
            parts[split] = replace(parts[split], dialogues=rest)
    if not moved:
        raise UserError(f"{flag} lists no dialogue that could become {target}; write one id a line")
    return parts | {target: replace(moved[0], dialogues=[dialogue for part in moved for dialogue in part.dialogues])}


def _warn_of_labels(parts: Mapping[str, Part]) -> None:
    clean = {split: parts[split].dialogues for split in SPLITS[1:] if split in parts}
    of_multiwoz = [
        split
        for split, dialogues in clean.items()
        if is_its_corpus((d.id for d in dialogues), (slot for slot, _ in labelled_pairs(dialogues)))
    ]
    verdicts = {split: has_corrections(parts[split].dialogues) for split in of_multiwoz}
    if noisy := [split for split, corrected in verdicts.items() if not corrected]:
        log.warning(
            f"the {' and '.join(noisy)} labels {'are' if False in verdicts.values() else 'may be'} those of a MultiWOZ "
            "before 2.4 (2.0, 2.1, 2.2), which are noisy, and ASSIST needs clean ones; "
            f"take 2.4's with {' '.join(f'--{split}=multiwoz2.4' for split in noisy)}"
        )
    if _lists_changes([dialogue for dialogue in parts["train"].dialogues[:1000] if not has_gaps(dialogue)]):
        log.warning(
            "most training labels are gone a turn later, as if each turn listed only its changes; "
            "give the whole state at every turn, or for a spreadsheet pass --only_changes"
        )


def _lists_changes(dialogues: list[Dialogue]) -> bool:
    gone = [slot not in after for d in dialogues for before, after in pairwise(d.states) for slot in before]
    return len(gone) >= 10 and sum(gone) > 0.7 * len(gone)
