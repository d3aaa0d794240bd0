"""Rewrites MultiWOZ's utterances into the form that the published trackers were trained on.

The authors of ASSIST preprocess the corpus twice: with MultiWOZ's own baseline rules, which lower the case, split off
punctuation and replace some words, and then with rules for times and common misspellings. The rules here have the same
effect, oddities included, because the aim is the published input and not the best one. They suit English MultiWOZ only.
"""

import re

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve")
_PLURALS = (
    "area breakfast card computer constraint dimension dinner drive hotel hour include kid laptop location machine "
    "meal place price range rating requirement restaurant specification use venue"
)
_OTHER_PLURALS = {
    "businesses": "business",
    "children": "child",
    "families": "family",
    "inches": "inch",
    "lunches": "lunch",
    "policies": "policy",
}
_COMPOUNDS = "any where,battery life,battery rating,drive range,hard drive,kid friendly,price range,weight range"
_WORDS = {
    **{word: str(number) for number, word in enumerate(_NUMBERS, 1)},
    **{f"{stem}s": f"{stem} -s" for stem in _PLURALS.split()},
    **{plural: f"{stem} -s" for plural, stem in _OTHER_PLURALS.items()},
    **{f"{stem}ly": f"{stem} -ly" for stem in ("cheap", "expensive", "moderate")},
    **{words.replace(" ", ""): words for words in _COMPOUNDS.split(",")},
    **{f"{who}'re": f"{who} are" for who in ("there", "they", "you")},
    **{f"{who}'ve": f"{who} have" for who in ("i", "we")},
    **{f"{who}'d": f"{who} would" for who in ("i", "you")},
    "can't": "cannot",
    "cheaper": "cheap -er",
    "i'm": "i am",
    "inpricey": "cheap",
    "upmarket": "expensive",
    "won't": "will not",
    "you'll": "you will",
}
"""Whole words and what replaces them. Other contractions, such as `we'd`, stay as they are."""
_SPELLINGS = {
    "n't": " not",
    "anthropogy": "anthropology",
    "archaelogy": "archaeology",
    "mdoerate": "moderate",
    "musuem": "museum",
    "portugese": "portuguese",
    "the wast": "the west",
    "the weat": "the west",
    "theater": "theatre",
    "thurtsday": "thursday",
    " wendesday ": " wednesday ",
    " wednes ": " wednesday ",
    " zero star ": " 0 star ",
    " zero stars ": " 0 stars ",
    " b & b ": " bed and breakfast ",
    "bed & breakfast": "bed and breakfast",
}
"""Replaced wherever they occur, so `the weather` becomes `the westher`, as it does in the published data."""
_CHARACTERS = str.maketrans({"\u2018": "'", "\u2019": "'", ";": ",", "/": " and "} | dict.fromkeys('"<>@()'))
_SUFFIXED = "|".join(sorted({re.escape(words) for words in _WORDS.values() if " -" in words}))
_HYPHEN = re.compile(rf"(?<!\S)({_SUFFIXED})(?!\S)|-")
_BEFORE_TIME = r"(?<!\S)(at|after|by|from|until) ?"


def normalise_text(text: str) -> str:
    """Returns an utterance as the authors of ASSIST preprocess it.

    Text that they have preprocessed already is left as it is, with rare exceptions, so a corpus may hold either kind.

    Args:
        text: What the user or the system said, such as `I'd like two cheaper hotels by 5pm.`

    Returns:
        The published form, such as `i would like 2 cheap -er hotel -s by 17:00 .`
    """
    words = [""]
    for word in _split(text):
        # Of two equal words in a row only the first is replaced, so the restaurant `two two` becomes `2 two`.
        words.append(word if _WORDS.get(word) == words[-1] else _WORDS.get(word, word))
    text = " ".join([*words, ""]).replace(" good bye ", " goodbye ")
    text = re.sub(r"(?<!\S)\d+(?: \d+)+(?!\S)", lambda digits: digits[0].replace(" ", ""), text)
    text = _with_clock_times(text)
    for wrong, right in _SPELLINGS.items():
        text = text.replace(wrong, right)
    return " ".join(text.split())


def _split(text: str) -> list[str]:
    """Returns the lower-case words and punctuation marks of `text`."""
    text = re.sub("b(?:&| and )b", "bed and breakfast", text.lower()).replace("guesthouse", "guest house")
    # Some copies of the corpus were tokenised with spaCy, which writes `does n't` and `I 'd`.
    text = re.sub(r"(?<=\w) (n't|'(?:d|ll|m|re|ve))\b", r"\1", text.translate(_CHARACTERS).replace("..", "."))
    text = _HYPHEN.sub(lambda found: found[1] or " ", text)  # The hyphen of `hotel -s` is from an earlier pass.
    text = re.sub(r"(?<!\d)[?.,!]|[?.,!](?!\d)", r" \g<0> ", text).replace("'s", " s")
    return [word for part in text.split() if (word := part.removeprefix("'").removesuffix("'"))]


def _with_clock_times(text: str) -> str:
    """Writes times as HH:MM on the 24-hour clock. Any small number after `at`, `by` and the like counts as one."""
    text = re.sub(r"(?<=\d)(?=[ap]m)", " ", text)
    text = re.sub(r"(?<!\S)(\d\d?)(?= [ap]m)", r"\1:00", text)
    text = re.sub(_BEFORE_TIME + r"(\d\d?) ?(\d\d)(?!\d)", r"\1 \2:\3", text)
    text = re.sub(r"(?<!\S)(\d\d)[.,](?=\d\d)", r"\1:", text)
    text = re.sub(_BEFORE_TIME + r"(\d\d?)(?=[., ])", r"\1 \2:00", text)
    text = re.sub(r"(?<!\S)(?=\d:\d\d)", "0", text)
    text = re.sub(r"(\d\d)(:\d\d) ?pm", lambda time: f"{int(time[1]) + 12 * (int(time[1]) < 12)}{time[2]}", text)
    return re.sub(r"(?<!\S)24(?=:\d\d)", "00", text)
