"""The prepared folder, and the held-out fold of its clean set, which no model trains on.

It may also hold noisy_dev.jsonl, which has some or all of dev's dialogues with their labels from before the check.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import Any

from assist_jax.console import log
from assist_jax.corpus import jsonl
from assist_jax.corpus.collection import Part
from assist_jax.corpus.files.sources import Source
from assist_jax.corpus.intake import SPLITS
from assist_jax.corpus.multiwoz import SLOTS, are_its_ids, usual_id
from assist_jax.corpus.readers import only_source, read_file
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.corpus.schema_files import for_multiwoz, read_declared, read_described, schema_files
from assist_jax.corpus.slot_types import with_types
from assist_jax.dialogue import Dialogue, count_turns, labelled_pairs, require_states
from assist_jax.errors import UserError, some
from assist_jax.storage import digest, file_digest, replacing
from assist_jax.storage.ownership import Inputs, check_prepared_folder, stored_record

Splits = dict[str, list[Dialogue]]
NOISY_DEV = "noisy_dev"
STORED_SPLITS = (*SPLITS, NOISY_DEV)
"""All that a prepared folder can hold."""


def corpus_schema(
    splits: Splits, candidates: str, schema_file: str | Source | None, label_noise: float, corpus: str | None = None
) -> Schema:
    """Returns the slots and candidates of a corpus, and warns of dialogues that two of its splits share.

    Args:
        splits: The dialogues of each split.
        candidates: The splits whose labels become candidates: `train`, `train_dev` or `all`.
        schema_file: A file that declares further slots and candidates.
        label_noise: The `--label_noise` that the training labels were given, which the schema records.
        corpus: The path of the corpus. If its turns name services, its own schema.json files stand in for the file.
    """
    source = only_source(Path(schema_file)) if schema_file and isinstance(schema_file, str) else schema_file
    sources = [source] if isinstance(source, Source) else _own_schemas(corpus, splits["train"])
    (declared, about), schema_file = read_described(sources), sources[0].name if sources else None
    if declared and are_its_ids(dialogue.id for dialogue in splits["train"]):
        if any(own.service for own in about.values()):  # MultiWOZ 2.2's slots are renamed, so only its values count.
            declared, about = read_declared(sources[0]), {}
        used = {slot for slot, _ in labelled_pairs(splits["train"])}
        # An ontology as it is published has other names than the labels now do; a schema that has theirs is kept.
        if used <= set(SLOTS) and not used <= declared.keys() and (tidy := for_multiwoz(declared)):
            log.info(f"{schema_file}: MultiWOZ's rules are applied, and {len(tidy)} of {len(declared)} slots kept")
            declared = tidy
    others = splits.get("dev", []) * (candidates != "train") + (splits.get("test", []) if candidates == "all" else [])
    schema = build_schema(splits["train"], labelled_pairs(others), candidates, declared)
    seen = {service for dialogue in splits["train"] for turn in dialogue.turns for service in turn.services or ()}
    schema = replace(schema, label_noise=label_noise, about=about, seen_services=tuple(sorted(seen)))
    if declared and (extra := [slot for slot in schema.slots if slot not in declared]):
        log.warning(f"the labels use slots that {schema_file} lacks, which are added: {some(extra)}")
    for (first, second), names in shared_dialogues(splits).items():
        log.warning(f"{len(names)} dialogue(s) are in both {first} and {second}: {some(names)}")
    return schema


def _own_schemas(corpus: str | None, train: list[Dialogue]) -> list[Source]:
    has_services = any(turn.services for dialogue in train for turn in dialogue.turns)
    if not (has_services and corpus and Path(corpus).expanduser().exists()):
        return []
    return schema_files(Path(corpus))


def save_prepared(out: Path, splits: Splits, schema: Schema, overwrite: bool = False, inputs: Inputs = ()) -> None:
    """Writes a prepared folder, all or nothing. One that already holds this very corpus is left as it is.

    Args:
        out: The folder.
        splits: The dialogues of each split.
        schema: Their slots and candidates.
        overwrite: Whether to replace another prepared corpus at `out`.
        inputs: The files and folders that the corpus was read from, which are never replaced.
    """
    if _holds(out, splits, schema, overwrite):
        return
    check_prepared_folder(out, inputs)
    if out.resolve() == Path.cwd():
        raise UserError(f"--out={out} is the current folder, which cannot be replaced; name a folder inside it")
    if (out / "schema.json").exists() and not overwrite:
        raise UserError(f"{out} holds another corpus; name a new folder with --out, or add --overwrite")
    with replacing(out) as draft:
        for split, dialogues in splits.items():
            jsonl.write(draft / f"{split}.jsonl", dialogues)
        schema.save(
            draft / "schema.json", {f"{split}.jsonl": file_digest(draft / f"{split}.jsonl") for split in splits}
        )


class Prepared:
    """A prepared folder, whose splits are read on first use."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        advice = f"make it with: assist-jax prepare --input=CORPUS --out={folder}"
        if not folder.is_dir():
            raise UserError(
                f"--data={folder} is not a prepared folder; make one with: assist-jax prepare --input=CORPUS --out=DIR"
            )
        self.schema = Schema.load(folder / "schema.json", advice)
        self._splits: Splits = {}

    def has(self, split: str) -> bool:
        """Tells whether the folder holds `split`."""
        return (self.folder / f"{split}.jsonl").is_file()

    def split(self, split: str) -> list[Dialogue]:
        """Returns the dialogues of `split`, exactly as they are stored."""
        if split not in self._splits:
            path = self._path(split)
            digests = stored_record(self.folder / "schema.json", "schema").get("files", {})
            self._splits[split] = read_file(path, written_as=digests.get(path.name))
            require_states(self._splits[split] if split != "train" else (), str(path))
        return self._splits[split]

    def fingerprint(self, split: str) -> str:
        """Returns a digest that changes when the split's file does."""
        return file_digest(self._path(split))

    def _path(self, split: str) -> Path:
        if not self.has(split):
            raise UserError(f"{self.folder} has no {split}.jsonl; prepare it again with --{split}=FILE")
        return self.folder / f"{split}.jsonl"


def describe(parts: Mapping[str, Part], schema: Schema) -> dict[str, Any]:
    """Returns what `prepare --json` prints: how each split was read, and the schema that was made of them."""
    splits = {split: part.dialogues for split, part in parts.items()}
    return {
        "splits": {
            split: {
                "source": part.name,
                "format": part.layout,
                "fields": part.fields,
                "dialogues": len(part.dialogues),
                "turns": count_turns(part.dialogues),
                "slots": len({slot for dialogue in part.dialogues for state in dialogue.states for slot in state}),
            }
            for split, part in parts.items()
        },
        "example": _example(next(iter(splits.values()))),
        "notes": {name: notes.records() for notes, name in {p.notes: p.name for p in parts.values()}.items()},
        "shared": {" and ".join(pair): names for pair, names in shared_dialogues(splits).items()},
        "slots": {slot: len(values) for slot, values in schema.values.items()},
        "candidates": schema.candidates,
        "label_noise": schema.label_noise,
        "unreachable_share": round(schema.unreachable_share(splits["test"]), 4) if "test" in splits else None,
    }


def _example(dialogues: list[Dialogue]) -> dict[str, Any] | None:
    """Returns the first dialogue that has a label, as it is stored."""
    chosen = next((dialogue for dialogue in dialogues if any(dialogue.states)), None)
    return jsonl.dialogue_record(chosen) if chosen else None


def _holds(folder: Path, splits: Splits, schema: Schema, overwrite: bool) -> bool:
    """Tells whether `folder` is a prepared folder of exactly these splits and this schema."""
    try:
        stored = Prepared(folder)
    except UserError:
        return False
    if set(filter(stored.has, STORED_SPLITS)) != splits.keys():
        return False

    def has_lines(change: Callable[[Dialogue], Dialogue]) -> bool:
        return all(
            (folder / f"{split}.jsonl").read_bytes() == "".join(jsonl.lines(map(change, dialogues))).encode()
            for split, dialogues in splits.items()
        )

    if stored.schema == schema and has_lines(lambda dialogue: dialogue):
        return True
    # Runs go on from a folder that was written before the turns' services and the slots' descriptions were kept.
    has_services = any(turn.services is not None for dialogue in splits["train"] for turn in dialogue.turns)
    if is_older := has_services and not overwrite and has_lines(_without_services):
        log.warning(f"{folder} lacks the corpus's services, and is used as it is; --overwrite prepares it anew")
    return is_older


def _without_services(dialogue: Dialogue) -> Dialogue:
    return replace(dialogue, turns=tuple(replace(turn, services=None) for turn in dialogue.turns))


def shared_dialogues(splits: Splits) -> dict[tuple[str, str], list[str]]:
    """Returns the dialogues that each two splits share. Their texts are compared, or for MultiWOZ their ids."""

    def key(dialogue: Dialogue) -> object:
        if are_its_ids([dialogue.id]):
            return usual_id(dialogue.id)
        return tuple((turn.system.casefold(), turn.user.casefold()) for turn in dialogue.turns)

    keys = {split: {key(d): d.id for d in dialogues} for split, dialogues in splits.items() if split != NOISY_DEV}
    shared = {(a, b): [name for key, name in keys[b].items() if key in keys[a]] for a, b in combinations(keys, 2)}
    return {pair: names for pair, names in shared.items() if names}


def split_clean(dev: Sequence[Dialogue], share: float) -> tuple[list[Dialogue], list[Dialogue]]:
    """Divides the clean dialogues into those to train on and a held-out `share`, and returns both.

    The fold depends on the ids alone, so every seed and recipe is judged on the same dialogues.
    """
    if share == 0:
        return list(dev), []
    if len(dev) < 2:
        raise UserError("one clean dialogue is too few to hold some out; add more to dev, or pass --heldout_share=0")
    count = min(len(dev) - 1, max(1, round(share * len(dev))))
    held = set(sorted((dialogue.id for dialogue in dev), key=digest)[:count])
    return [d for d in dev if d.id not in held], [d for d in dev if d.id in held]


def domains_of(dialogues: Sequence[Dialogue]) -> list[str]:
    """Returns the domains that the labels fill. A slot's domain is its name up to the first hyphen."""
    return sorted({slot.split("-")[0] for slot, _ in labelled_pairs(dialogues) if "-" in slot})


def clean_subset(clean: list[Dialogue], most: int | None, without: str) -> list[Dialogue]:
    """Returns at most `most` of the dialogues that lack the domain `without`.

    A smaller subset always lies within a larger one, so that their scores can be compared.
    """
    if without:
        if without not in (domains := domains_of(clean)):
            raise UserError(
                f"--clean_without={without} is no domain of the clean set; it has {some(domains) or 'none'}"
            )
        clean = [dialogue for dialogue in clean if without not in domains_of([dialogue])]
        if not clean:
            raise UserError(f"--clean_without={without} leaves no clean dialogue; name another domain")
    kept = set(sorted((dialogue.id for dialogue in clean), key=digest)[:most])
    return [dialogue for dialogue in clean if dialogue.id in kept]


def run_schema(data: Prepared, heldout_share: float, candidates: str | None) -> Schema:
    """Returns the prepared schema without the values that only the held-out fold or the test split holds.

    Args:
        data: The prepared folder.
        heldout_share: The share of the clean dialogues that is held out.
        candidates: A value of `--candidates`. With `all`, nothing is left out.
    """
    candidates = candidates or data.schema.candidates
    clean, heldout = split_clean(data.split("dev"), heldout_share) if data.has("dev") else ([], [])
    wants_test = "all" in (candidates, data.schema.candidates) and data.has("test")
    unseen = set(labelled_pairs(heldout + (data.split("test") if wants_test else [])))
    listed = set(data.schema.index)
    pairs = {*labelled_pairs(clean), *(listed | unseen if candidates == "all" else listed - unseen)}
    schema = build_schema(data.split("train"), () if candidates == "train" else pairs, candidates, data.schema.declared)
    return with_types(replace(schema, about=data.schema.about), data.split("train") + clean * (candidates != "train"))
