"""The paper's eight clusters of annex42-low beside ours.

python -m tests.benchmarks.pattern_paper FOLDER
"""

import sys

import numpy as np

from dayshape.arrays import coarsen
from dayshape.cli.options import print_table
from dayshape.patterns.clustering import nearest_groups, paper_groups
from dayshape.patterns.mixture import fit_mixtures
from tests.benchmarks.pattern_quality import pattern_ids
from tests.support.day_tables import public_home, trained_patterns

PUBLISHED_SIZES = (36, 289, 100, 114, 133, 145, 106, 80)


def explained_with_raw_days(table):
    """Score the paper's groups when held-out days may be compared with every training day."""
    split = len(table.power_w) * 2 // 3
    mixtures = fit_mixtures(table.imports_w, table.step_h, "paper")
    trained, held_out = mixtures.take(slice(split)), mixtures.take(slice(split, None))
    labels = paper_groups(trained, 8)
    trained_w, held_out_w = np.split(coarsen(table.imports_w, 24), [split])
    means_w = np.array([trained_w[labels == label].mean(axis=0) for label in range(8)])
    missed_w = held_out_w - means_w[nearest_groups(held_out, trained, labels)]
    return 1 - np.square(missed_w).sum() / np.square(held_out_w - trained_w.mean(axis=0)).sum()


def main(folder):
    _, table = public_home("annex42-low", folder)
    rows = [["published", *map(str, sorted(PUBLISHED_SIZES, reverse=True))]]
    for method in ("paper", "default"):
        model = trained_patterns(table, None, 8, method)
        patterns = sorted(model.patterns, key=lambda pattern: -pattern.days)
        matched = np.bincount(pattern_ids(model, table), minlength=model.next_id)
        rows.append([method, *(str(pattern.days) for pattern in patterns)])
        rows.append([f"{method}, as matched", *(str(matched[pattern.id]) for pattern in patterns)])
    print_table(["Method", *(f">{rank}" for rank in range(1, 9))], rows, "Days in each cluster")
    share = explained_with_raw_days(table)
    print(
        f"Matched against raw days, the paper's method explains {share:.3f} of held-out variance."
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
