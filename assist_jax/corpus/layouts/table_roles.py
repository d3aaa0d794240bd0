"""Finds the columns whose titles alone do not show their role: the texts, the speaker, the state and the split."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise

from assist_jax.corpus.discovery import split_named
from assist_jax.corpus.fields import is_user, names_for, plain, word_count
from assist_jax.corpus.layouts.table_rows import Header
from assist_jax.corpus.sources import Source
from assist_jax.errors import UserError, some

_NOT_SPOKEN = re.compile(r"tool|function|developer", re.IGNORECASE)
_SENTENCE_END = re.compile(r"[.?!\u3002\uff01\uff1f]$")
_STATE_CELL = re.compile(r"[{\[]|[^=]+=")


def with_roles_from_cells(source: Source, header: Header, sample: Sequence[list[str]]) -> Header:
    """Returns the header with the further roles that its first rows, `sample`, show."""
    header = _with_text_column(source, header, sample, "user")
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
    elif "system" in roles:
        roles = _with_text_column(source, header, sample, "system").roles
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


def text_among(columns: Mapping[str, Sequence[str]], said: Sequence[str], ids: Sequence[str]) -> str | None:
    """Returns which of several columns with the usual name of a text holds it, or None if their cells do not tell.

    The others hold labels. A label lasts from turn to turn, or is a part of what was said, or is much shorter.

    Args:
        columns: The cells under each name.
        said: For each row, any other text that it is known to hold.
        ids: For each row, its dialogue.
    """
    words = {title: _mean_words(cells) for title, cells in columns.items()}
    texts = []
    for title, cells in columns.items():
        others = [" ".join(row) for row in zip(said, *(c for c in columns.values() if c != cells), strict=True)]
        is_short = words[title] <= min(3, max(words.values()) / 2)
        if words[title] and not is_short and not _holds_labels(cells, others, ids):
            texts.append(title)
    likeliest = texts or [title for title in columns if not words[title]]
    return likeliest[0] if len({tuple(columns[title]) for title in likeliest}) == 1 else None


def _with_text_column(source: Source, header: Header, sample: Sequence[list[str]], role: str) -> Header:
    """Chooses the column of the user's or the system's text, since a slot may be called `customer` or `system` too."""
    options, titles, title = source.options, header.titles, header.titles[header.roles[role]]
    if _is_named(source, role, title) or _is_named(source, "text", title):
        return header
    rows = [row + [""] * len(titles) for row in sample if row[: len(titles)] != titles]
    taken = [*options.ignored, *options.slots, *options.titles.values()]
    taken += (titles[column] for other, column in header.roles.items() if other != role)
    names = [name for name in names_for(role, tuple(titles), options) if plain(name) not in map(plain, taken)]
    columns = {name: [row[titles.index(name)] for row in rows] for name in names}
    ids: list[str] = []
    for row in rows:  # An empty id continues the dialogue above.
        ids += [row[header.roles["id"]]] if row[header.roles["id"]] or not ids else ids[-1:]
    said = [row[header.roles["user"]] if role == "system" else "" for row in rows]
    where = f"{source.name}, line {header.line}"
    if len(names) > 1 and not (title := text_among(columns, said, ids) or ""):
        raise UserError(
            f"{where}: the columns {' and '.join(map(repr, names))} could each hold the {role}'s text; "
            f"name the right one with --columns={role}=NAME"
        )
    cells = columns.get(title, [])
    are_words = (
        _mean_words(cells) < 1.5 < _mean_words(said) and all(cells) and not any(map(_SENTENCE_END.search, cells))
    )
    if role == "system" and len(set(cells) - {""}) > 1 and (are_words or _holds_labels(cells, said, ids)):
        raise UserError(
            f"{where}: the column {title!r} has the name of the system's text, but its cells look like labels; "
            f"pass --columns=system={title} if it is the text, or else --slot_columns or --ignore_columns"
        )
    return header._replace(roles=header.roles | {role: titles.index(title)})


def _holds_labels(cells: Sequence[str], said: Sequence[str], ids: Sequence[str]) -> bool:
    """Tells whether most cells are no sentence, and either stand in a row's other text or last into the next row."""
    lasting = {pair[0] for pair in pairwise(zip(ids, cells, strict=True)) if pair[0] == pair[1]}
    votes = [
        not _SENTENCE_END.search(cell) and ((name, cell) in lasting or _is_part(cell, text))
        for name, cell, text in zip(ids, cells, said, strict=True)
        if cell
    ]
    return 2 * sum(votes) > len(votes)


def _is_part(cell: str, text: str) -> bool:
    start = text.casefold().find(cell.casefold())
    is_short = word_count(cell) < min(5, word_count(text))  # A whole utterance may stand in a column of history.
    return start >= 0 and is_short and not re.match("[a-z]", text[start - 1 : start])


def _mean_words(cells: Sequence[str]) -> float:
    """Returns the mean number of words in the cells that hold any."""
    counts = [count for cell in cells if (count := word_count(cell))]
    return sum(counts) / max(1, len(counts))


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
