"""Finds the columns whose titles alone do not show their role: the speaker, a whole state, and the split."""

import re
from collections.abc import Sequence

from assist_jax.corpus.discovery import split_named
from assist_jax.corpus.fields import is_user, names_for, plain
from assist_jax.corpus.layouts.table_rows import Header
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError, some

_NOT_SPOKEN = re.compile(r"tool|function|developer", re.IGNORECASE)
_STATE_CELL = re.compile(r"[{\[]|[^=]+=")


def with_roles_from_cells(source: Source, header: Header, sample: Sequence[list[str]]) -> Header:
    """Returns the header with the further roles that its first rows, `sample`, show."""
    options, titles, roles = source.options, header.titles, dict(header.roles)
    kept_as_slots = set(map(plain, (*options.ignored, *options.slots)))
    rows = [row for row in sample if row[: len(titles)] != titles and any(row[roles["user"] :][:1])]
    cells = {
        title: {row[column] if column < len(row) else "" for row in rows}
        for column, title in enumerate(titles)
        if column not in roles.values() and plain(title) not in kept_as_slots
    }
    if speaker := _speaker_column(source, header, cells):
        roles.pop("system", None)
        roles["speaker"] = titles.index(speaker)
    for title in names_for("state", tuple(cells), options)[:1]:
        if _is_named(source, "state", title) or any(map(_STATE_CELL.match, cells[title])):
            roles["state"] = titles.index(title)
    for title in cells:
        if plain(title) in ("split", "datasplit") and all(map(split_named, cells[title])):
            roles["split"] = titles.index(title)
    return header._replace(roles=roles)


def is_unspoken(speaker: str) -> bool:
    """Tells whether a row with this speaker is a tool's or an instruction, which neither side said."""
    return _NOT_SPOKEN.match(speaker) is not None


def _speaker_column(source: Source, header: Header, cells: dict[str, set[str]]) -> str | None:
    options, text = source.options, header.titles[header.roles["user"]]
    usual = names_for("speaker", tuple(cells), options)
    if usual and (_is_named(source, "speaker", usual[0]) or options.users):
        return usual[0]
    has_one_text = "system" not in header.roles
    may_be_anyones = bool(names_for("text", (text,), options)) or (has_one_text and _is_named(source, "user", text))
    for title in (*usual, *cells):
        sides = {is_user(name, options) for name in cells[title] if not is_unspoken(name)}
        if (may_be_anyones and title in usual and {True, False} <= sides) or (has_one_text and sides == {True, False}):
            return title
        if has_one_text and may_be_anyones and plain(title) in ("speaker", "role", "authorrole"):
            if sides == {True}:
                return title
            if plain(title) != "role" and len(speakers := sorted(cells[title] - {""})) > 1:
                raise UserError(
                    f"{source.name}: the column {title!r} names the speakers {some(speakers)}; say which is the user "
                    "with --user_speaker=NAME, or if it is a slot, list the slots with --slot_columns"
                )
    return None


def _is_named(source: Source, role: str, title: str) -> bool:
    return plain(source.options.titles.get(role, "")) == plain(title)
