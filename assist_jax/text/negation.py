"""Finds the clauses of English text that refuse or withdraw something. Exported trackers carry a copy of this file.

A small encoder is slow to learn that `Thai is too spicy` asks for no Thai food. So the words of such a clause are
marked, and the tracker learns from its labels how much that means.
"""

import re
from collections.abc import Iterator

_CLAUSE_END = re.compile(
    r"(?<!\d)[.,](?!\w)|[.,](?=\s)|[;!?]|\s-\s|"
    r"(?=\b(?:so|and|as long as|but|just|though|however|rather than|instead of)\b)"
)
_NEGATIVE = re.compile(
    r"""n['\u2019]t\b | \b(?: not | no | never | nothing | nowhere | neither | nor | cannot | without | hardly
      | (?:do|does|did|is|are|was|ca|wo|would|should|could|need|have|has)nt
      | except | excluding | exclude | besides | bar | barring | minus | (?:apart|aside|away|different)\ from
      | (?:other|rather)\ than | instead\ of | too(?=\ \w) | (?:steer|stay|keep)\w*\ (?:clear|off|out)
      | avoid\w* | hate[sd]? | dislikes? | detests? | loathes? | refuses? | allergic | (?:sick|tired|bored|enough)\ of
      | fed\ up | against | busy | unavailable | impossible | unable | awful | terrible | bad | wrong | useless | worst
      | (?:is|are|['\u2019]s)\ (?:out|off) | (?:rule|leave|cross|take|count|strike)\w*\ (?:\w+\ ){0,3}(?:out|off)
      | forget | ignore | disregard | scrap | scratch | skip | cancel | remove | ditch | delete | withdraw | nevermind
      | drop\ (?:the|that|my) | take\ back | rid\ of | irrelevant | unimportant | undecided | unsure
    )\b""",
    re.VERBOSE,
)
_ALL_BUT = re.compile(r"\b(?:any|every)\w*(?: \w+){0,3},? $")
"""What stands before a `but` that means `except`."""


def negative_clauses(folded: str) -> Iterator[tuple[int, int]]:
    """Yields the start and the end of each clause that has a negative word, in a text of small letters."""
    if not (_NEGATIVE.search(folded) or "but" in folded):
        return
    start = 0
    for end in (*(match.end() for match in _CLAUSE_END.finditer(folded)), len(folded)):
        excepts = folded.startswith("but ", start) and _ALL_BUT.search(folded, max(0, start - 60), start)
        if excepts or _NEGATIVE.search(folded, start, end):
            yield start, end
        start = end
