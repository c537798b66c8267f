"""torchmil's half of `beside_torchmil`, which runs it with the peer's own interpreter."""

import time

STARTED = time.perf_counter()

# ruff: noqa: E402 (the imports are timed)
import copy
import math
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torchmil.models import ABMIL
from torchmil.nn import MaxPool

from benchmarks.exchange import serve


class Settings(NamedTuple):
    width: int
    batch: int
    rate: float
    decay: float


# The grids were narrowed down from wider ones by the loss on held-out training bags.
SMALL_BAG_GRID = [Settings(64, 8, rate, decay) for rate in (1e-3, 1e-2) for decay in (1e-4, 1e-2)]
LARGE_BAG_GRIDS = {
    "gated attention": [Settings(128, 1, 1e-3, 1e-3), Settings(64, 4, 3e-3, 1e-3)],
    "max of embeddings": [Settings(64, 8, 1e-2, 1e-2), Settings(64, 4, 3e-3, 3e-2)],
    "max of scores": [Settings(128, 4, 3e-3, 1e-2), Settings(64, 4, 1e-2, 3e-2)],
}
LARGE_BAG = 100
# Where positive instances are rare, the held-out loss rises for many epochs before it falls.
FEWEST_EPOCHS, MOST_EPOCHS, PATIENCE = 30, 60, 8
# On separable bags the held-out loss falls for ever. Below this, no more is tried.
LOW_ENOUGH = 0.01
HELD_OUT_EVERY = 4


def embedding(features: int, width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, width), nn.ReLU(inplace=True))


class GatedAttention(ABMIL):
    def __init__(self, features: int, width: int):
        super().__init__((features,), width // 2, gated=True, feat_ext=embedding(features, width))

    def instance_scores(self, bag):
        logits = self(bag[None], return_att=True)[1][0]
        weights, head = logits.softmax(0), self.classifier(self.feat_ext(bag))[:, 0]
        return {
            "attention logit": logits,
            "attention weight": weights,
            "head": head,
            "weight times head": weights * head,
        }


class MaxOfEmbeddings(nn.Module):
    def __init__(self, features: int, width: int):
        super().__init__()
        self.embed, self.pool, self.head = (
            embedding(features, width),
            MaxPool(),
            nn.Linear(width, 1),
        )

    def forward(self, bags, mask):
        return self.head(self.pool(self.embed(bags), mask))[:, 0]

    def instance_scores(self, bag):
        return {"head": self.head(self.embed(bag))[:, 0]}


class MaxOfScores(MaxOfEmbeddings):
    """Pools after the head, so that the head is trained on single instances."""

    def forward(self, bags, mask):
        return self.pool(self.head(self.embed(bags)), mask)[:, 0]


MODELS = {
    "gated attention": GatedAttention,
    "max of embeddings": MaxOfEmbeddings,
    "max of scores": MaxOfScores,
}


class Padded(NamedTuple):
    """Padded once, so that no epoch waits for a data loader."""

    bags: torch.Tensor
    mask: torch.Tensor
    labels: torch.Tensor

    @classmethod
    def of(cls, bags, labels):
        padded = nn.utils.rnn.pad_sequence(bags, batch_first=True)
        mask = torch.arange(padded.shape[1]) < torch.tensor([len(bag) for bag in bags])[:, None]
        return cls(padded, mask, torch.tensor(labels, dtype=torch.float32))

    def loss(self, model, chosen):
        logits = model(self.bags.index_select(0, chosen), self.mask[chosen])
        return nn.functional.binary_cross_entropy_with_logits(logits, self.labels[chosen])


def train_epoch(model, optimiser, data: Padded, chosen, batch_size: int) -> None:
    for batch in chosen[torch.randperm(len(chosen))].split(batch_size):
        optimiser.zero_grad()
        data.loss(model, batch).backward()
        optimiser.step()


class Trial(NamedTuple):
    """A training run, as it was at the epoch with the lowest held-out loss."""

    settings: Settings
    loss: float = math.inf
    epoch: int = 0
    model: nn.Module | None = None
    optimiser: torch.optim.Optimizer | None = None
    seconds: float = 0.0


def trial(build, data: Padded, kept, held_out, settings: Settings) -> Trial:
    start, best = time.perf_counter(), Trial(settings)
    torch.manual_seed(0)
    model = build(data.bags.shape[2], settings.width)
    optimiser = torch.optim.Adam(
        model.parameters(), settings.rate, weight_decay=settings.decay, fused=True
    )
    for epoch in range(1, MOST_EPOCHS + 1):
        train_epoch(model, optimiser, data, kept, settings.batch)
        with torch.no_grad():
            loss = data.loss(model, held_out).item()
        if loss < best.loss:
            # Copied together, so that the copied optimiser holds the copied weights.
            best = Trial(settings, loss, epoch, *copy.deepcopy((model, optimiser)))
        if loss < LOW_ENOUGH or epoch >= max(best.epoch + PATIENCE, FEWEST_EPOCHS):
            break
    return best._replace(seconds=time.perf_counter() - start)


def stratified_split(labels: np.ndarray):
    shuffled = np.random.default_rng(0).permutation(len(labels))
    by_label = shuffled[np.argsort(labels[shuffled], kind="stable")]
    is_held_out = np.arange(len(labels)) % HELD_OUT_EVERY == 0
    return torch.tensor(by_label[~is_held_out]), torch.tensor(by_label[is_held_out])


def standardiser(bags):
    instances = torch.from_numpy(np.concatenate(bags))
    mean = instances.mean(0)
    deviation = instances.sub_(mean).square_().mean(0).sqrt()
    deviation[deviation < 1e-6] = 1
    return lambda bags: [(torch.from_numpy(bag) - mean).div_(deviation) for bag in bags]


def run(name, bags, labels, test_bags):
    build, start = MODELS[name], time.perf_counter()
    standardise = standardiser(bags)
    data, split = Padded.of(standardise(bags), labels), stratified_split(labels)
    prepared = time.perf_counter()
    trials = []
    for settings in LARGE_BAG_GRIDS[name] if data.bags.shape[1] > LARGE_BAG else SMALL_BAG_GRID:
        trials.append(trial(build, data, *split, settings))
        if trials[-1].loss < LOW_ENOUGH:
            break
    best, searched = min(trials, key=lambda each: each.loss), time.perf_counter()
    # The best run goes on with all the bags. A new run might never find the positive instances.
    model = best.model
    for _ in range(math.ceil(best.epoch / HELD_OUT_EVERY)):
        train_epoch(model, best.optimiser, data, torch.arange(len(bags)), best.settings.batch)
    end = time.perf_counter()

    with torch.no_grad():
        test = standardise(test_bags)
        logits = torch.cat([model(bag[None], None) for bag in test])
        scores = [model.instance_scores(bag) for bag in test]
    return {
        "bag_scores": logits.numpy(),
        "score_names": list(scores[0]),
        "instance_scores": [torch.cat([own[key] for own in scores]).numpy() for key in scores[0]],
        "seconds": end - start,
        "single_seconds": (prepared - start) + best.seconds + (end - searched),
        "settings": f"{best.settings}, epoch {best.epoch}, held-out loss {best.loss:.3f}",
    }


if __name__ == "__main__":
    # The first optimiser imports torch's compiler, which is not part of a fit.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    # Weight decay leaves dead units with subnormal weights, on which a CPU is far slower.
    torch.set_flush_denormal(True)
    versions = f"torchmil {version('torchmil')}, torch {torch.__version__}"
    serve(run, time.perf_counter() - STARTED, f"{versions}, {torch.get_num_threads()} thread(s)")
