"""Each metric as its definition reads, over dicts and one turn at a time."""

import math

from assist_jax.config import METRICS


def changes(before, now):
    return {slot: now.get(slot) for slot in before.keys() | now.keys() if before.get(slot) != now.get(slot)}


def harmonic(correct, wrong, missed, overshot):
    predicted, gold, a = correct + wrong + overshot, correct + wrong + missed, 10 / 11
    if correct == 0:
        return 0.0 if predicted + gold else None
    weights = (a * predicted, a * gold, (1 - a) * predicted, (1 - a) * gold)
    parts = (correct / predicted, correct / gold, (correct + wrong) / predicted, (correct + wrong) / gold)
    return sum(weights) / sum(weight / part for weight, part in zip(weights, parts, strict=True))


def published_kinds(gold, predicted):
    """The GCA authors' two passes, in which a slot that was filled and is gone holds "none"."""
    g, p = {}, {}
    for gold_state, predicted_state in zip(gold, predicted, strict=True):
        g_before, p_before = g, p
        g, p = dict.fromkeys(g, "none") | gold_state, dict.fromkeys(p, "none") | predicted_state
        first = {}
        for slot, value in changes(g_before, g).items():
            if slot not in p:
                first[slot] = "C" if value == "none" else "M"
            else:
                first[slot] = "C" if p[slot] == value else "O" if value == "none" else "W"
        yield from first.values()
        for slot, value in changes(p_before, p).items():
            if slot not in g:
                yield "C" if value == "none" else "O"
            elif g[slot] == value:
                yield from "C" if first.get(slot) != "C" else ""
            elif value == "none":
                yield "M"
            elif first.get(slot) != "W":
                yield "W"


def plain_scores(gold, predicted, num_slots, fga_lambda=0.5):
    terms, kinds, published = {name: [] for name in METRICS}, [], []
    for gold_states, predicted_states in zip(gold, predicted, strict=True):
        published += published_kinds(gold_states, predicted_states)
        g_before, p_before, fresh_at = {}, {}, 0
        for turn, (g, p) in enumerate(zip(gold_states, predicted_states, strict=True)):
            right = len(g.items() & p.items())
            terms["jga"].append(g == p)
            terms["jta"].append(changes(g_before, g) == changes(p_before, p))
            terms["sa"].append(1 - len(changes(g, p)) / num_slots)
            terms["aga"] += [right / len(g)] if g else []
            terms["rsa"].append(right / len(g | p) if g | p else 0)
            explained = g.items() - g_before.items() <= p.items() and p.items() - p_before.items() <= g.items()
            if turn == 0 or g_before == p_before or not explained:
                fresh_at = turn
            terms["fga"].append(1 if g == p else 1 - math.exp(-fga_lambda * (turn - fresh_at)))
            for slot in changes(g_before, g) | changes(p_before, p):
                kinds.append(
                    "C" if g.get(slot) == p.get(slot) else "O" if slot not in g else "M" if slot not in p else "W"
                )
            g_before, p_before = g, p
    shares = {name: sum(values) / len(values) if values else None for name, values in terms.items()}
    shares |= {"gca": harmonic(*map(kinds.count, "CWMO")), "gca_published": harmonic(*map(published.count, "CWMO"))}
    c, w, m, o = map(kinds.count, "CWMO")
    pairs = [
        (g.items(), p.items()) for gs, ps in zip(gold, predicted, strict=True) for g, p in zip(gs, ps, strict=True)
    ]
    right, in_gold, in_predicted = (sum(x) for x in zip(*((len(g & p), len(g), len(p)) for g, p in pairs), strict=True))
    fractions = {
        "value_precision": (c, c + w + o),
        "value_recall": (c, c + w + m),
        "label_precision": (c + w, c + w + o),
        "label_recall": (c + w, c + w + m),
        "slot_precision": (right, in_predicted),
        "slot_recall": (right, in_gold),
        "slot_f1": (2 * right, in_gold + in_predicted),
    }
    shares |= {name: part / whole if whole else None for name, (part, whole) in fractions.items()}
    counts = {"correct": c, "wrong": w, "missed": m, "overshot": o, "turns": len(pairs), "dialogues": len(gold)}
    return counts | {name: None if share is None else 100 * share for name, share in shares.items()}


def plain_traits(gold, predicted):
    """One dialogue's tail-orientedness and non-uniformity."""
    mistakes = [
        sum(g.get(slot) != p.get(slot) for slot in changes(g_before, g) | changes(p_before, p))
        for g_before, g, p_before, p in zip([{}, *gold], gold, [{}, *predicted], predicted, strict=False)
    ]
    n, m = len(mistakes), sum(mistakes)
    if m == 0:
        return math.nan, math.nan
    mean_turn = sum(turn * count for turn, count in enumerate(mistakes)) / m
    return (mean_turn - (n - 1) / 2) / n, sum(abs(count - m / n) for count in mistakes) / (m / n)
