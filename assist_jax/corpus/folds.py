"""The held-out fold: clean dialogues that no model trains on and no candidate comes from."""

from collections.abc import Sequence
from dataclasses import replace

from assist_jax.corpus.dialogue import Dialogue, labelled_pairs
from assist_jax.corpus.label_slips import with_types
from assist_jax.corpus.prepared import Prepared
from assist_jax.corpus.schema import Schema, build_schema
from assist_jax.errors import UserError, some
from assist_jax.storage import digest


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
