"""The names under which people's files hold ids, texts and states, as a table's titles or as JSON keys."""

import re
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from assist_jax.corpus.files.notes import Notes
from assist_jax.options import TableOptions

_STATE = "state, belief state, dialogue state, dialog state, belief, bs, slot values, slots, dst, final state"
_TEXT = "content, utterance, transcript, text, message, parts, sentence, body, value"


def _sided(sides: str) -> str:
    """Returns names such as `pred state` and `state pred`, and after those the bare `pred`."""
    pairs = [(side, noun) for noun in _STATE.split(", ") for side in sides.split(", ")]
    return ", ".join([*(f"{side} {noun}, {noun} {side}" for side, noun in pairs if noun != "slot values"), sides])


_USUAL = {
    "id": "dialogue id, dialog id, conversation id, dialogue idx, conv id, session id, chat id, dialogue, dialog, "
    "conversation, id, dial id, dial idx, dialog idx, thread id, call id, sender id, guid",
    "turns": "turns, messages, dialogue, dialog, conversation, conversations, utterances, log, contents, chat, input",
    "turn": "turn index, turn, turn id, turn idx, turn number, turn no, turn nr, turn num, utt idx",
    "last": "last turn",
    "system": "system response, system, system utterance, system text, system message, system transcript, assistant, "
    "assistant message, bot, agent, sys, sys utterance, sys utt, assistant response, bot response, bot message, "
    "bot utterance, agent response, agent message, agent utterance",
    "user": "user utterance, user, user text, user message, user transcript, customer, utterance, transcript, text, "
    "usr, usr utterance, usr utt, user utt, user input, customer message, customer utterance, human, message, content",
    "speaker": "role, speaker, author role, from, author, sender, participant, who",
    "text": _TEXT,
    "state": _STATE,
    "predicted": _sided("pred, predicted, prediction, predictions, predict, preds, hyp")
    + ", pr, pred bs ptr, pred slot values, predicted slot values, generated state, generated belief",
    "gold": _sided("gold, gt, ground truth, true, target, reference, ref, label, labels, expected")
    + f", turn belief, gold slot values, {_STATE}",
}
"""For each role, the names that can stand for it. Where a file has several, the earliest one here is taken."""

_UNSPACED = r"\u0e00-\u0eff\u3040-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,3}}|[^\W{_UNSPACED}][^\s{_UNSPACED}]*")
_SPEAKERS = {
    **dict.fromkeys(("user", "usr", "human", "customer", "client", "caller", "visitor", "guest", "用户"), True),
    **dict.fromkeys(("system", "sys", "assistant", "agent", "bot", "chatbot", "model", "ai", "gpt"), False),
    **dict.fromkeys(("wizard", "operator", "support", "系统", "客服"), False),
}


@lru_cache(maxsize=2**12)
def plain(title: str) -> str:
    """Strips a name of what varies between typists, so that `# Dialogue_ID` and `dialogueId` become `dialogueid`."""
    return re.sub(r"[\W_]+", "", title.casefold()) or title


@lru_cache(maxsize=2**12)
def names_for(role: str, keys: tuple[str, ...], options: TableOptions) -> tuple[str, ...]:
    """Returns those of `keys` that can stand for `role`, the likeliest first. The name in `--columns` is likeliest."""
    found = {plain(key): key for key in reversed(keys)}
    names = (*filter(None, [options.titles.get(role)]), *_USUAL[role].split(", "))
    return tuple(dict.fromkeys(found[name] for name in map(plain, names) if name in found))


def is_user(speaker: str, options: TableOptions) -> bool | None:
    """Tells whether `speaker` is the user or the system. The result is None for a name that says neither."""
    name = speaker.strip().casefold()
    return name in options.users or _SPEAKERS.get(name, False) if options.users else _SPEAKERS.get(name)


class Fields:
    """Finds the parts of JSON objects by their roles, and records in `notes` which keys it used."""

    def __init__(self, options: TableOptions, notes: Notes | None = None) -> None:
        self.options, self.notes = options, notes or Notes()
        self._paths = {role: name.split(".") for role, name in options.titles.items() if "." in name}
        self._ignored = set(map(plain, options.ignored))

    def key(self, item: Any, role: str, kinds: Any = object) -> str | None:
        """Returns the key of `item` that holds `role` with a value of these `kinds`, or None if there is none."""
        if not isinstance(item, dict):
            return None
        if role in self._paths and self._paths[role][0] in item:
            return self.options.titles[role]
        usual = (key for key in names_for(role, tuple(item), self.options) if plain(key) not in self._ignored)
        return next((key for key in usual if isinstance(item[key], kinds)), None)

    def get(self, item: Any, role: str, kinds: Any = object) -> Any:
        """Returns the value that `key` finds, or None. A name with dots, such as `user.text`, is a path."""
        if (key := self.key(item, role, kinds)) is None:
            return None
        self.notes.fields.setdefault(role, key)
        for step in [key] if key in item else self._paths[role]:
            item = item.get(step) if isinstance(item, dict) else None
        return item if isinstance(item, kinds) else None

    def note_unread(self, item: Mapping[str, Any], read: Iterable[str | None], any_word: bool = False) -> None:
        """Notes the keys of a turn, beside those `read`, that hold a phrase, or with `any_word` any text at all."""
        for key in sorted(item.keys() - set(read)):
            if holds_text(item[key], any_word) and plain(key) not in self._ignored:
                self.notes.add_unread(key)


def word_count(text: str) -> int:
    """Returns about how many words a text has. In Chinese, Japanese and Thai, three characters count as one."""
    return len(_WORD.findall(text))


def holds_text(value: Any, any_word: bool = False) -> bool:
    """Tells whether a value is a phrase. Chinese has no spaces between its words, so its sentence marks count too."""
    return isinstance(value, str) and bool(
        re.search(r"\w" if any_word else r"[^\W\d][,.?!]? [^\W\d]|[\u3002\uff0c\uff1f]", value)
    )
