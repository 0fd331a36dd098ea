"""How well the patterns describe days they were not trained on, and how steady they are.

    python -m tests.benchmarks.pattern_quality FOLDER [PATTERN... | train | test]

The public homes, or those of the corpus, are imported into FOLDER the first time.
"""

import sys
from collections import Counter
from dataclasses import replace

import numpy as np
from sklearn.cluster import KMeans

from dayshape.arrays import coarsen
from dayshape.cli.options import print_table
from dayshape.patterns.divergence import rank_patterns
from dayshape.patterns.learning import DAYS_FOR_PATTERNS
from dayshape.patterns.mixture import fit_mixtures
from tests.benchmarks.homes import corpus_homes, home_names
from tests.support.day_tables import public_home, trained_patterns

PATTERNS = 8
NOISE = 0.05
RETRAININGS = 4


def pattern_ids(model, table):
    """Return the pattern of each day that can be judged."""
    judged = table.judged
    mixtures = fit_mixtures(table.imports_w[judged], table.step_h[judged], model.method)
    ranks, _ = rank_patterns(model, mixtures, table.seen[judged])
    return np.array([pattern.id for pattern in model.patterns])[ranks[:, 0]]


def explained_shares(table, methods=("default", "paper")):
    """Return the held-out hourly variance explained by ours, the paper's and k-means."""
    rows = np.flatnonzero(table.judged)
    hourly_w = coarsen(table.imports_w[rows], 24).astype(float)
    split = len(rows) * 2 // 3
    trained_w, held_out_w = hourly_w[:split], hourly_w[split:]
    total = np.square(held_out_w - trained_w.mean(axis=0)).sum()
    shares = []
    for method in methods:
        model = trained_patterns(table.rows(0, rows[split]), None, PATTERNS, method)
        means_w = {pattern.id: coarsen(np.array(pattern.mean_w), 24) for pattern in model.patterns}
        fitted_w = [means_w[found] for found in pattern_ids(model, table)[split:]]
        shares.append(1 - np.square(held_out_w - fitted_w).sum() / total)
    k_means = KMeans(PATTERNS, n_init=10, random_state=0).fit(trained_w)
    return [*shares, 1 + k_means.score(held_out_w) / total]


def shared_words(model):
    """Return how many patterns have only the words of another, in any order."""
    words = {frozenset(pattern.name.replace(",", "").split()) for pattern in model.patterns}
    return len(model.patterns) - len(words)


def kept_under_noise(model, table):
    """Each stored slot gets its own noise; a coarser reading gets one value for all its slots."""
    slots = int(np.median(table.step_s)) // 300
    noise = np.random.default_rng(0).normal(1, NOISE, (len(table), 288 // slots))
    noisy = replace(table, energy_wh=table.energy_wh * noise.repeat(slots, axis=1).astype("f"))
    return np.mean(pattern_ids(model, table) == pattern_ids(model, noisy))


def kept_after_retraining(table):
    """Add the last weeks one at a time, and return the share of days that keep their id."""
    old_table = table.rows(0, len(table) - 7 * RETRAININGS)
    old, kept = trained_patterns(old_table), []
    for _ in range(RETRAININGS):
        new_table = table.rows(0, len(old_table) + 7)
        new = trained_patterns(new_table, old)
        kept.append(np.mean(pattern_ids(old, old_table) == pattern_ids(new, old_table)))
        old, old_table = new, new_table
    return kept


def kept_as_a_pattern_is_added(table):
    """Return the share of days that keep their id over each week that allows one more pattern."""
    rows, kept = np.flatnonzero(table.judged), {}
    for days in DAYS_FOR_PATTERNS[1:]:
        if days + 3 < len(rows):
            old_table = table.rows(0, rows[days - 4])
            old = trained_patterns(old_table)
            new = trained_patterns(table.rows(0, rows[days + 3]), old)
            kept[days] = np.mean(pattern_ids(old, old_table) == pattern_ids(new, old_table))
    return kept


def score_corpus(folder, use):
    """Print how well the patterns of the corpus's homes describe them, and how they are named."""
    shares, counts, twins = [], Counter(), 0
    for name in corpus_homes(use):
        _, table = public_home(name, folder)
        shares.append(explained_shares(table, ["default"]))
        model = trained_patterns(table)
        counts[len(model.patterns)] += 1
        twins += shared_words(model) + shared_words(trained_patterns(table, None, PATTERNS))
    ours, k_means = np.transpose(shares)
    print(f"Explained in {len(shares)} homes: {ours.mean():.3f}, by k-means {k_means.mean():.3f}")
    print(
        f"Ours / k-means, 10%, 50% and 90% of homes: {np.quantile(ours / k_means, [0.1, 0.5, 0.9])}"
    )
    print(f"Homes by their number of patterns: {sorted(counts.items())}")
    print(f"Patterns with the words of another, by default or with {PATTERNS}: {twins}")


def main(folder, *patterns):
    if patterns in (("train",), ("test",)):
        score_corpus(folder, *patterns)
        return
    names, figures, days, growing = home_names(*patterns), [], [], []
    for name in names:
        _, table = public_home(name, folder)
        kept = kept_after_retraining(table)
        noise = kept_under_noise(trained_patterns(table), table)
        figures.append([*explained_shares(table), noise, np.mean(kept), min(kept)])
        growing.append(kept_as_a_pattern_is_added(table))
        days.append(table.judged.sum())
    figures += [np.mean(figures, axis=0), np.average(figures, axis=0, weights=days)]
    headers = ["Home", ">Ours", ">Paper", ">k-means", ">Ours / k-means"]
    print_table(
        [*headers, ">Kept in noise", ">Id kept", ">Worst week"],
        (
            [
                name,
                *(f"{share:.3f}" for share in (*row[:3], row[0] / row[2])),
                *(f"{share:.1%}" for share in row[3:]),
            ]
            for name, row in zip([*names, "mean of homes", "mean of days"], figures, strict=True)
        ),
        "Held-out hourly variance explained, and days that keep their pattern",
    )
    by_day = {day: [kept[day] for kept in growing if day in kept] for day in DAYS_FOR_PATTERNS}
    print_table(
        [">Day", ">Id kept", ">Worst home"],
        (
            [str(day), f"{np.mean(kept):.1%}", f"{min(kept):.1%}"]
            for day, kept in by_day.items()
            if kept
        ),
        "Weeks that allow one more pattern",
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
