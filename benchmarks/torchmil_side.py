"""torchmil's half of `beside_torchmil`, which runs it with the peer's own interpreter."""

import time

STARTED = time.perf_counter()

# ruff: noqa: E402 (the imports are timed)
import itertools
from importlib.metadata import version
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torchmil.models import ABMIL
from torchmil.nn import MaxPool

from benchmarks.exchange import serve

EMBEDDING, ATTENTION = 64, 32
LEARNING_RATES = (1e-3, 1e-2)
WEIGHT_DECAYS = (1e-4, 1e-2)
BATCH = 8
MOST_EPOCHS, PATIENCE = 60, 8
# On separable bags the held-out loss falls for ever, by amounts that change no ranking.
LEAST_GAIN = 1e-3
HELD_OUT_EVERY = 4


def embedding(features: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, EMBEDDING), nn.ReLU(inplace=True))


class GatedAttention(ABMIL):
    def __init__(self, features: int):
        super().__init__((features,), ATTENTION, gated=True, feat_ext=embedding(features))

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
    def __init__(self, features: int):
        super().__init__()
        self.embed, self.pool, self.head = embedding(features), MaxPool(), nn.Linear(EMBEDDING, 1)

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


def epochs(build, data: Padded, chosen, rate: float, decay: float):
    """Trains on the chosen bags, and yields the model after each epoch."""
    torch.manual_seed(0)
    model = build(data.bags.shape[2])
    optimiser = torch.optim.Adam(model.parameters(), rate, weight_decay=decay, fused=True)
    while True:
        for batch in chosen[torch.randperm(len(chosen))].split(BATCH):
            optimiser.zero_grad()
            data.loss(model, batch).backward()
            optimiser.step()
        yield model


def trial(build, data: Padded, kept, held_out, rate: float, decay: float) -> tuple[float, int]:
    """The lowest held-out loss, and the number of epochs that gave it."""
    lowest, best = np.inf, 0
    for epoch, model in enumerate(epochs(build, data, kept, rate, decay), 1):
        with torch.no_grad():
            loss = data.loss(model, held_out).item()
        if loss < lowest - LEAST_GAIN:
            lowest, best = loss, epoch
        if epoch in (best + PATIENCE, MOST_EPOCHS):
            break
    return lowest, best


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
    grid = list(itertools.product(LEARNING_RATES, WEIGHT_DECAYS))
    (_, count), settings = min((trial(build, data, *split, *each), each) for each in grid)
    searched = time.perf_counter()
    training = epochs(build, data, torch.arange(len(bags)), *settings)
    model = next(itertools.islice(training, count - 1, None))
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
        "single_seconds": (prepared - start) + (end - searched),
        "settings": f"rate {settings[0]}, decay {settings[1]}, {count} epochs",
    }


if __name__ == "__main__":
    # The first optimiser imports torch's compiler, which is not part of a fit.
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    # Weight decay leaves dead units with subnormal weights, on which a CPU is far slower.
    torch.set_flush_denormal(True)
    versions = f"torchmil {version('torchmil')}, torch {torch.__version__}"
    serve(run, time.perf_counter() - STARTED, f"{versions}, {torch.get_num_threads()} thread(s)")
