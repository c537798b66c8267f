"""MIL-Boost fits: against milgboost with LightGBM, if installed, and on ever more bags."""

import importlib.util
import time

import numpy as np

import mimljax
from benchmarks.data import read
from benchmarks.timing import machine, median_seconds, print_table
from mimljax import Bags, MILBoostClassifier

ROUNDS = 200


def our_calls(bags, **settings):
    """The classifier's fit, and the boosting alone."""
    model = MILBoostClassifier(n_rounds=ROUNDS, early_stopping=False, **settings)
    bias = np.log(np.log(2) / bags.sizes.mean())  # Half the bags are positive, under noisy-OR.
    settings |= {"n_rounds": ROUNDS, "bag_model": mimljax.per_class_log_likelihood}
    return lambda: model.fit(bags), lambda: mimljax.boost(bags, bias, **settings)


def seconds_of_first(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def peer_fit(bags, depth, share):
    from milgboost.model import LightGBMMILModel
    from milgboost.objective import LSEBCE

    settings = {"max_depth": depth, "num_leaves": 2**depth, "feature_fraction": share}
    peer = LightGBMMILModel(LSEBCE(r=1.0), {"verbose": -1, **settings}, num_boost_round=ROUNDS)
    labels, owner = bags.labels[:, 0].astype(int), bags.bag_of_instance
    return lambda: peer.fit(bags.instances, labels, owner)


def against_milgboost():
    bags = read("mil/elephant.csv")
    yield (
        "Depth",
        "Share of features",
        "milgboost, s",
        "`fit`, ratio",
        "`boost`, ratio",
        "Compiling, s",
    )
    for depth in (1, 2):
        for share in (0.1, 1.0):
            ours = our_calls(bags, depth=depth, feature_share=share)
            first = seconds_of_first(ours[0])
            calls = [peer_fit(bags, depth, share), *ours]
            theirs, fit, *others = median_seconds(calls)
            ratios = (f"{own / theirs:.2f}" for own in (fit, *others))
            yield depth, share, f"{theirs:.3f}", *ratios, f"{first - fit:.1f}"


def scaling():
    musk, rng = read("mil/musk2.csv"), np.random.default_rng(0)
    sets = {
        copies: Bags.from_list(
            [bag + rng.normal(size=bag.shape) for _ in range(copies) for bag in musk],
            np.tile(musk.labels, (copies, 1)),
        )
        for copies in (1, 3, 10)
    }
    calls = [our_calls(bags, depth=2) for bags in sets.values()]
    firsts = [seconds_of_first(fit) for fit, _ in calls]
    times = np.reshape(median_seconds([call for pair in calls for call in pair], 3), (-1, 2))
    yield "Copies of Musk2", "Instances", "`fit`, s", "Ratio", "`boost`, s", "Ratio", "Compiling, s"
    for (copies, bags), first, own in zip(sets.items(), firsts, times, strict=True):
        pairs = zip(own, own / times[0], strict=True)
        cells = (cell for seconds, ratio in pairs for cell in (f"{seconds:.2f}", f"{ratio:.1f}"))
        yield copies, f"{len(bags.instances):,}", *cells, f"{first - own[0]:.1f}"


if __name__ == "__main__":
    print(f"{machine()}; {ROUNDS} rounds")
    if importlib.util.find_spec("milgboost"):
        print_table(against_milgboost())
    else:
        print("\nSkipped: the peer needs Python 3.13 and `pip install milgboost[lightgbm]`.")
    print_table(scaling())
