"""What each release wrote still opens."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax import storage
from mimljax.training import checkpoints
from tests import stored, version1_runs

FILES = Path(__file__).parent / "files"
ANSWERS = {
    f"{folder.name}/{name}": answers
    for folder in sorted(FILES.glob("version?"))
    for name, answers in json.loads((folder / "answers.json").read_text()).items()
}
MODELS = [name for name in ANSWERS if name.endswith(".mimljax")]
CHECKPOINTS = [name for name in ANSWERS if name.endswith(".checkpoint")]


def assert_holds(found, expected, place):
    """A later release may add to a dict. Numbers agree to the rounding of float32 logits."""
    if isinstance(expected, dict):
        for name, own in expected.items():
            assert name in found, f"{place} has lost {name}"
            assert_holds(found[name], own, f"{place}, {name}")
    elif isinstance(expected, list):
        assert len(found) == len(expected), place
        for ours, theirs in zip(found, expected, strict=True):
            assert_holds(ours, theirs, place)
    elif isinstance(expected, float):
        assert found == pytest.approx(expected, rel=1e-5, abs=2e-6, nan_ok=True), place
    else:
        assert (type(found), found) == (type(expected), expected), place


def promised(answers, name):
    """Without the answers for the last bag, which is larger than any in training.

    A file of version 4 knows its sizes, and today's rule for larger bags is not that release's.
    """
    if not name.startswith("version4/") or "predict_proba" not in answers:
        return answers
    by_bag = (
        "predict predict_proba predict_instances predict_instance_proba log_likelihood posterior "
        "thresholds"
    )
    return {key: own[:-1] if key in by_bag.split() else own for key, own in answers.items()}


def test_every_format_version_has_its_files():
    expected = set()
    for version in range(2, storage.FORMAT_VERSION + 1):
        for kinds, suffix in ((stored.MODELS, "mimljax"), (stored.RUNS, "checkpoint")):
            names = (name for name, (since, *_) in kinds.items() if since <= version)
            expected |= {(version, f"version{version}/{name}.{suffix}") for name in names}
    assert {(storage.read(FILES / name)["version"], name) for name in ANSWERS} == expected


@pytest.mark.parametrize("name", MODELS)
def test_a_stored_model_answers_as_it_did_and_so_does_its_copy(name, tmp_path):
    model, expected = stored.loaded(FILES / name, name), promised(ANSWERS[name], name)
    answers = stored.answers_of(model)
    assert_holds(promised(answers, name), expected, name)
    model.save(tmp_path / "copy")
    copy = stored.loaded(tmp_path / "copy", name)
    assert_holds(stored.answers_of(copy), answers, "its copy")


@pytest.mark.parametrize(
    "name", [name for name in MODELS if "classes_" in ANSWERS[name] and "own-scorer" not in name]
)
def test_the_command_opens_a_stored_classifier(name, command, tmp_path):
    table = pd.DataFrame(stored.NEW.instances.astype(float), columns=stored.FEATURES)
    table.assign(bag=stored.NEW.bag_of_instance).to_csv(tmp_path / "new.csv", index=False)
    outputs = "-o", tmp_path / "instances.csv", "--bags", tmp_path / "bags.csv"
    assert command("predict", FILES / name, tmp_path / "new.csv", *outputs).code == 0
    found = pd.read_csv(tmp_path / "bags.csv").filter(like="p_").to_numpy(float)
    expected = promised({"predict_proba": ANSWERS[name]["predict_proba"]}, name)
    assert_holds(promised({"predict_proba": found.tolist()}, name), expected, name)


def losses_in(saved):
    """An estimator's run may have a column for each fold, and they are all alike."""
    history = saved["run"]["history"]
    return history[:, 0] if history.ndim == 2 else history


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_stored_checkpoint_resumes(name, tmp_path, monkeypatch):
    path = shutil.copy(FILES / name, tmp_path)
    done, written = losses_in(checkpoints.read(path)), []

    def write(_, content):
        written.append(losses_in(content["checkpoint"]))

    monkeypatch.setattr(storage, "write", write)
    result, expected = stored.RUNS[Path(name).stem][2](path), ANSWERS[name]
    assert 0 < len(done) < len(result["history"])
    assert min(map(len, written)) == len(done), "it started again"
    np.testing.assert_array_equal(result["history"][: len(done)], done)
    np.testing.assert_allclose(result["history"], expected["history"], rtol=1e-5)
    within = 5e-3 if name.endswith("fit.checkpoint") else 1e-4  # As for version 1's L-BFGS.
    learned = np.array([result["learned"], expected["learned"]])
    if name == "version4/estimator.checkpoint":  # It ends with the larger bag's probabilities.
        learned = learned[:, : -len(stored.CLASSES)]
    np.testing.assert_allclose(*learned, atol=within)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lbfgs", "minibatches", "em", "adam"])
def test_a_checkpoint_of_version_1_resumes(name, tmp_path):
    expected = json.loads((FILES / "version1-checkpoints.json").read_text())[name]
    path = shutil.copy(FILES / f"version1-{name}.checkpoint", tmp_path)
    done = mimljax.storage.read(path)["checkpoint"]["history"]
    result = version1_runs.train(name, checkpoint=path)
    assert 0 < len(done) < len(result.history)
    np.testing.assert_array_equal(result.history[: len(done)], done)
    np.testing.assert_allclose(result.history, expected["history"], rtol=1e-5)
    # L-BFGS gets to where the loss is flat to rounding: within sqrt(2 eps / penalty) of the best.
    within = 5e-3 if name == "lbfgs" else 1e-4
    np.testing.assert_allclose(result.params["weights"].ravel(), expected["weights"], atol=within)
