"""The full name and the meaning of each metric, for readers of `score`'s report."""

METRIC_NAMES = {
    "jga": ("joint goal accuracy", "the share of turns whose whole state is right"),
    "jta": ("joint turn accuracy", "the share of turns whose predicted changes are the gold changes"),
    "sa": ("slot accuracy", "the share of all slots that are right, counting the empty ones"),
    "aga": ("average goal accuracy", "the share of the filled gold slots that are right, averaged over turns"),
    "rsa": ("relative slot accuracy", "the share of the slots filled on either side that are right"),
    "fga": ("flexible goal accuracy", "like JGA, but a turn that only inherits an earlier mistake gets some credit"),
    "gca": ("granular change accuracy", "judges each change of a slot once, at the turn where it happens"),
    "gca_published": ("GCA by its authors' script", "for comparison with published tables"),
}
"""For each metric, its full name and what it measures. docs/metrics.md has the definitions."""
