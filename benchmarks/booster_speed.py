"""Warm MIL-Boost fits: against milgboost with LightGBM, if installed, and on ever more bags."""

import numpy as np

from benchmarks.data import read
from benchmarks.timing import machine, median_seconds
from mimljax import Bags, MILBoostClassifier

ROUNDS = 200


def our_fit(bags, **settings):
    model = MILBoostClassifier(n_rounds=ROUNDS, early_stopping=False, **settings)
    return lambda: model.fit(bags)


def against_milgboost():
    try:
        from milgboost.model import LightGBMMILModel
        from milgboost.objective import LSEBCE
    except ImportError:
        print("Skipped: the peer needs Python 3.13 and `pip install milgboost[lightgbm]`.")
        return
    bags = read("mil/elephant.csv")
    print(
        "| Depth | Share of features | milgboost, s | Ours, s | Ratio |" + "\n" + "| --- " * 5 + "|"
    )
    for depth in (1, 2):
        for share in (0.1, 1.0):
            settings = {"max_depth": depth, "num_leaves": 2**depth, "feature_fraction": share}
            peer = LightGBMMILModel(
                objective=LSEBCE(r=1.0),
                lgb_params={"verbose": -1, **settings},
                num_boost_round=ROUNDS,
            )
            owner = bags.bag_of_instance
            theirs, ours = median_seconds(
                [
                    lambda peer=peer, owner=owner: peer.fit(
                        bags.instances, bags.labels[owner, 0].astype(int), owner
                    ),
                    our_fit(bags, depth=depth, feature_share=share),
                ],
                rounds=3,
            )
            print(f"| {depth} | {share} | {theirs:.2f} | {ours:.2f} | {ours / theirs:.2f} |")


def scaling():
    musk, rng = read("mil/musk2.csv"), np.random.default_rng(0)
    print("| Copies of Musk2 | Instances | Fit, s | For each copy, s |\n| --- | --- | --- | --- |")
    for copies in (1, 3, 10):
        jittered = [bag + rng.normal(size=bag.shape) for _ in range(copies) for bag in musk]
        bags = Bags.from_list(jittered, np.tile(musk.labels, (copies, 1)))
        (seconds,) = median_seconds([our_fit(bags, depth=2)], rounds=1)
        print(f"| {copies} | {len(bags.instances):,} | {seconds:.2f} | {seconds / copies:.2f} |")


if __name__ == "__main__":
    print(f"{machine()}; {ROUNDS} rounds\n")
    against_milgboost()
    print()
    scaling()
