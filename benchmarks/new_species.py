"""Each species in turn is left out of HJA's labels. Does a group of novel instances hold it?"""

import argparse

import numpy as np

from benchmarks.data import SEEDS, SIX_SPECIES, read, summary, without
from benchmarks.timing import machine, print_table
from mimljax import MIMLClassifier, group_novel


def best_group(bags, name, found):
    """A segment with no true label counts against its group."""
    groups, is_hidden = np.concatenate(found.groups) + 1, bags.truth == name
    scores = (2 * np.bincount(groups, is_hidden) / (np.bincount(groups) + is_hidden.sum()))[1:]
    return scores.max(), scores.argmax() + 1


def run(bags, name, seed):
    model = MIMLClassifier(random_state=seed).fit(hidden := without(bags, name))
    found = group_novel(hidden, model.novelty_scores(hidden), seed=seed)
    f1, rank = best_group(bags, name, found)
    return {"f1": f1, "rank": rank, "groups": len(found.examples)}


def rows(bags, seeds):
    yield "Hidden", "Best F1", "Rank of that group, by seed", "Groups"
    runs = {}
    for number, name in enumerate(bags.class_names, 1):
        own = runs[number] = [run(bags, name, seed) for seed in seeds]
        lists = (", ".join(str(one[key]) for one in own) for key in ("rank", "groups"))
        yield f"{number}. {name}", summary(own, "f1"), *lists
    others = sorted(set(runs) - set(SIX_SPECIES))
    for title, numbers in (("The six", SIX_SPECIES), ("The others", others)):
        by_seed = list(zip(*(runs[number] for number in numbers), strict=True))
        means = [{key: np.mean([one[key] for one in own]) for key in own[0]} for own in by_seed]
        leading = ", ".join(str(sum(one["rank"] <= 3 for one in own)) for own in by_seed)
        yield title, summary(means, "f1"), f"In the first three: {leading}", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    seeds, bags = parser.parse_args().seeds, read("miml/hja_birdsong")
    print(machine())
    print_table(rows(bags, seeds))


if __name__ == "__main__":
    main()
