import csv
import json
import os
import shutil
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mimljax
from mimljax.bags.screening import in_classes
from mimljax.results import tables
from tests.planted import birds, needles

QUICK = ("--model", "linear", "--penalty", "0.01", "--novel-weight", "0.9")
SCRIPT = "<script>document.title='$^$'</script>"
NAMES = {"jay": "=1+1", "owl": SCRIPT, "wren": "-1", "novel": "novel"}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def table():
    """Shuffled rows, hostile names, and in bag @3 a label that is wrong."""
    bags = birds()
    sets = [{NAMES[name] for name in names} for names in bags.label_sets]
    sets[3] = sets[3] ^ {"-1"}
    owner = bags.bag_of_instance
    return (
        pd.DataFrame(bags.instances, columns=bags.feature_names)
        .assign(
            bag=[f"@{bag}" for bag in owner],
            labels=[";".join(sets[bag]) for bag in owner],
            instance_label=[NAMES[name] for name in bags.truth],
            site=[f"<b>{bag % 3}" for bag in owner],
        )
        .sample(frac=1, random_state=0)
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, table, command):
    folder = tmp_path_factory.mktemp("commands")
    table.to_csv(folder / "data.csv", index=False)
    outcome = command(
        "fit",
        folder / "data.csv",
        "-o",
        folder / "model",
        "--keep",
        "site",
        *QUICK,
        "--miss-rate",
        "0",
        "--report",
        folder / "fit.html",
    )
    assert outcome.code == 0 and "converged" in outcome.out and "Wrote" in outcome.err
    return folder


def test_predict_writes_rows_in_input_order_with_text_escaped(folder, table, command, tmp_path):
    table[table.columns[::-1]].rename(columns={"pitch": " PITCH"}).to_csv(tmp_path / "new.csv")
    outcome = command(
        "predict",
        folder / "model",
        tmp_path / "new.csv",
        "-o",
        tmp_path / "out.csv",
        "--bags",
        tmp_path / "bags.csv",
        "--novel-groups",
        "2",
    )
    rows = rows_of(tmp_path / "out.csv")
    assert (outcome.code, outcome.out) == (0, "")
    assert list(rows[0]) == [
        "bag",
        "instance",
        "label",
        "probability",
        "novelty",
        "p_-1",
        f"p_{SCRIPT}",
        "p_=1+1",
        "unfamiliarity",
        "novel_group",
        "site",
    ]
    assert [row["bag"] for row in rows] == ["'" + name for name in table.bag]
    assert [int(row["instance"]) for row in rows] == table.groupby("bag").cumcount().tolist()
    assert [row["label"] for row in rows] == table.instance_label.replace("=1+1", "'=1+1").tolist()
    assert [row["site"] for row in rows] == table.site.tolist()
    assert {row["novel_group"] for row in rows if row["label"] == "novel"} <= {"1", "2", ""}
    chances = np.array([list(row.values())[3:8] for row in rows], float)
    np.testing.assert_allclose(chances[:, 1:].sum(1), 1, atol=1e-6)
    np.testing.assert_array_equal(chances[:, 0], chances[:, 1:].max(1))
    assert (
        min(rows_of(tmp_path / "bags.csv"), key=lambda row: float(row["log_likelihood"]))["bag"]
        == "'@3"
    )


def test_given_the_labels_no_instance_gets_another(folder, table, command, tmp_path):
    command(
        "predict", folder / "model", folder / "data.csv", "-o", tmp_path / "out.csv", "--use-labels"
    )
    for row, labels in zip(rows_of(tmp_path / "out.csv"), table.labels, strict=True):
        assert (float(row["p_-1"]) > 0) == ("-1" in labels.split(";"))


def test_our_own_tables_read_back(folder, tmp_path):
    bags = mimljax.read_bags(folder / "data.csv", keep="site")
    with (tmp_path / "copy.csv").open("wb") as file:
        tables.write_table(file, tables.everyday_table(bags), tmp_path / "copy.csv")
    copy = mimljax.read_bags(tmp_path / "copy.csv")
    assert (copy.ids, copy.label_sets, copy.truth.tolist()) == (
        bags.ids,
        bags.label_sets,
        bags.truth.tolist(),
    )


def test_evaluate_by_group(folder, table, command, tmp_path):
    outcome = command(
        "evaluate",
        folder / "data.csv",
        "--folds",
        3,
        "--group",
        "Site",
        "--json",
        *QUICK,
        "--report",
        tmp_path / "cv.html",
        "-o",
        tmp_path / "held-out.csv",
    )
    scores = json.loads(outcome.out)
    assert (
        1 / 144 <= scores["hamming_loss"] < 0.04
        and scores["instance_accuracy"] > 0.95
        and scores["novelty_auc"] > 0.99
    )
    page, rows = (tmp_path / "cv.html").read_text("utf-8"), rows_of(tmp_path / "held-out.csv")
    assert "3 folds split by Site" in page and "flatter" not in page and "over folds" in page
    assert len({(row["site"], row["fold"]) for row in rows}) == 3
    right = table.instance_label == [row["label"].lstrip("'") for row in rows]
    assert right.mean() == scores["instance_accuracy"]
    spread = right.groupby(table.site).mean().std()
    assert scores["deviation_over_folds"]["instance_accuracy"] == pytest.approx(spread)
    commonest = table.instance_label.value_counts(normalize=True).max()
    assert scores["trivial_guess"]["instance_accuracy"] == commonest
    assert (
        "4 folds from 3 groups"
        in command("evaluate", folder / "data.csv", "--folds", 4, "--group", "site").err
    )


def test_the_loop_from_questions_to_events(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bags = birds()
    data = pd.DataFrame(tables.everyday_table(in_classes(bags, ("jay", "owl"))))
    data = data.assign(site=bags.bag_of_instance % 4, start=data.groupby("bag").cumcount())
    data.to_csv("data.csv", index=False)
    fit = "fit", "data.csv", "-o", "model", "--keep", "start", "--group", "site", *QUICK
    predict = "predict", "model", "data.csv", "-o", "out.csv", "--keep", "instance_label"
    assert (
        command(*fit).code == command(*predict, "--review", "ask.csv", "--questions", 30).code == 0
    )
    asked = pd.read_csv("ask.csv", dtype=str)
    asked.assign(answer=asked.instance_label).to_csv("ask.csv", index=False)
    assert len(asked) == 30 and "holds answers" in command(*predict, "--review", "ask.csv").err
    assert "holds answers" in command(*predict, "--bags", "ask.csv").err
    assert "holds answers" in command("demo", "--table", "ask.csv").err
    outcome = command(*fit, "--answers", "ask.csv", "--false-alarm-rate", 0.1)
    assert "'wren' is a new class" in outcome.err and "threshold of jay" in outcome.out
    outcome = command(
        *predict, "--events", "events.txt", "--times", "start,1", "--report", "r.html"
    )
    assert outcome.code == 0
    assert "trained on these bags" in (tmp_path / "r.html").read_text("utf-8")
    assert (pd.read_csv("out.csv").label == bags.truth).mean() > 0.97
    events, rows = pd.read_csv("events.txt", sep="\t"), pd.read_csv("out.csv")
    seconds = (events["End Time (s)"] - events["Begin Time (s)"]).groupby(events.Class).sum()
    assert seconds["wren"] == np.sum(rows.label == "wren") > np.sum(events.Class == "wren")
    # The data never names the wren, which must not be taken to say that no bag has one.
    for answers in ([], ["--answers", "ask.csv"]):
        assert command(*predict, "--use-labels", *answers).code == 0
        assert (pd.read_csv("out.csv").label == bags.truth).mean() > 0.97


def test_an_older_model_predicts_and_says_that_it_needs_refitting(folder, command, tmp_path):
    model = Path(__file__).parent / "files" / "version1-rbf.mimljax"
    outcome = command("predict", model, folder / "data.csv", "-o", tmp_path / "out.csv")
    assert outcome.code == 0 and "Refit it" in outcome.err
    assert {row["unfamiliarity"] for row in rows_of(tmp_path / "out.csv")} == {""}


@pytest.mark.slow
def test_milboost_on_binary_labels(command, tmp_path):
    instances, y = needles()
    rows = np.column_stack(
        [np.repeat(y, 6), np.repeat(np.arange(60), 6), np.concatenate(instances)]
    )
    np.savetxt(tmp_path / "data.csv", rows, "%g", ",")
    assert (
        command(
            "fit",
            tmp_path / "data.csv",
            "-o",
            tmp_path / "model",
            "--model",
            "milboost",
            "--rounds",
            40,
        ).code
        == 0
    )
    command(
        "predict",
        tmp_path / "model",
        tmp_path / "data.csv",
        "-o",
        tmp_path / "out.csv",
        "--report",
        tmp_path / "out.html",
    )
    found = [row["label"] == "1" for row in rows_of(tmp_path / "out.csv")]
    assert np.mean(found == (np.arange(360) % 12 == 6)) > 0.99


def test_inspect(command, tmp_path):
    (tmp_path / "data.csv").write_text('bag;labels;x;y\na;"jay;owl";1,5;0\nb;jay;;0\nb;jay;2;0\n')
    facts = json.loads(command("inspect", tmp_path / "data.csv", "--json").out)
    assert [facts[key] for key in ("bags", "instances", "features", "classes")] == [2, 3, 2, 2]
    assert (
        facts["label_counts"] == {"jay": 2, "owl": 1} and facts["read_as"]["decimal mark"] == "','"
    )
    text = command("inspect", tmp_path / "data.csv").out
    for problem in (
        "Bag 'b' has a missing value",
        "more labels than instances: 'a'",
        "classes 'owl'",
    ):
        assert problem in text and any(problem in found for found in facts["problems"])


@pytest.mark.parametrize("first", ["0.5", ""])
def test_inspect_names_a_glitch_even_beside_a_missing_value(command, tmp_path, first):
    rng = np.random.default_rng(0)
    rows = [
        [f"rec{row // 5}", "jay" * (row // 5 % 2), *map(str, rng.normal(size=2))]
        for row in range(200)
    ]
    rows[0][2] = first

    def glitches():
        lines = ["bag,labels,pitch,power", *map(",".join, rows)]
        (tmp_path / "data.csv").write_text("\n".join(lines))
        problems = json.loads(command("inspect", tmp_path / "data.csv", "--json").out)["problems"]
        return [problem for problem in problems if "far outside" in problem]

    assert not glitches()
    rows[17][3] = "-99999"
    (found,) = glitches()
    assert "bag 'rec3' has -99999 in column 'power', at its instance 2" in found


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit absent.csv -o out", "absent.csv: No such file"),
        ("fit data.csv -o out --features site", "data.csv, line 2: the column 'site'"),
        ("fit data.csv -o ./data.csv", "also an input"),
        ("fit data.csv -o link.csv", "also an input"),
        ("fit data.csv -o out --report out", "another output"),
        ("fit data.csv -o nowhere/out", "cannot write in its folder"),
        ("fit data.csv -o .", "this is a folder"),
        ("fit data.csv -o out --keep site,labels", "data.csv: it has no labels"),
        ("fit data.csv -o out --keep site --rounds 3", "--rounds does not apply"),
        ("fit gap.csv -o out", "gap.csv: Bag '1' has a missing value (NaN) in column 'x'"),
        ("predict model data.csv -o model", "also an input"),
        ("predict data.csv data.csv -o out", "not a mimljax model"),
        ("predict model gap.csv -o out", "lacks the columns 'pitch', 'length', 'slope'"),
        ("predict model data.csv -o out.xlsx", ".csv or .tsv"),
        ("predict model data.csv -o out --events out.txt", "--times"),
        ("predict model data.csv -o out --event-gap 1", "applies to --events"),
        ("fit data.csv -o out --keep site --answers absent.csv", "absent.csv: No such file"),
        ("fit data.csv -o gap.csv --answers gap.csv", "also an input"),
        ("fit data.csv -o out --keep site --false-alarm-rate 5", "--false-alarm-rate"),
        ("evaluate data.csv --keep site --group pitch", "exactly one value"),
    ],
)
def test_bad_input_gives_one_message_and_no_output(
    folder, command, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    for name in ("data.csv", "model"):
        shutil.copy(folder / name, name)
    os.symlink("data.csv", "link.csv")
    (tmp_path / "gap.csv").write_text("bag,labels,x\n1,a,\n2,,3\n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    outcome = command(*arguments.split())
    assert (outcome.code, outcome.out, outcome.err.count("\n")) == (
        1,
        "",
        1,
    ) and message in outcome.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_a_name_that_standard_output_cannot_encode(tmp_path, encoding):
    (tmp_path / "data.csv").write_text("bag,labels,x\na,mésange,1\nb,鶯,2\n", "utf-8")
    shown = subprocess.run(
        [sys.executable, "-m", "mimljax", "inspect", tmp_path / "data.csv"],
        env=os.environ | {"PYTHONIOENCODING": encoding},
        capture_output=True,
        check=True,
    )
    assert ("mésange" if encoding == "cp1252" else r"m\xe9sange").encode(encoding) in shown.stdout
    assert rb"\u9daf" in shown.stdout


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += [data.strip()] if data.strip() else []


def assert_is_a_whole_and_harmless_report(html):
    page = Page(html)
    assert "script" not in page.tags and SCRIPT in page.text and "=1+1" in page.text
    assert any(text.startswith("<b>") for text in page.text)
    assert len(page.links) == 5 and all(link.startswith("data:image/png") for link in page.links)
    assert page.text[page.text.index("Log-likelihood") + 1] == "@3"
    assert {"Learning curve", "Most likely to be novel", "Candidate new classes"} <= set(page.text)
    assert page.text[0] == "Training on data.csv"


def test_the_report(folder):
    assert_is_a_whole_and_harmless_report((folder / "fit.html").read_text("utf-8"))


@pytest.mark.slow
def test_a_command_works_where_no_cache_can_be_written(folder):
    environment = os.environ | {"XDG_CACHE_HOME": str(folder / "data.csv")}
    del environment["JAX_COMPILATION_CACHE_DIR"]
    arguments = [folder / "model", folder / "data.csv", "-o", folder / "uncached.csv"]
    subprocess.run(
        [sys.executable, "-m", "mimljax", "predict", *arguments], env=environment, check=True
    )
    assert (folder / "uncached.csv").stat().st_size


@pytest.mark.slow
def test_the_report_in_a_browser(folder, tmp_path):
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update --disable-sync --dump-dom"
    )
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    arguments = [
        browser,
        *flags.split(),
        *as_root,
        f"--user-data-dir={tmp_path}",
        (folder / "fit.html").as_uri(),
    ]
    shown = subprocess.run(
        arguments, capture_output=True, encoding="utf-8", check=True, timeout=120
    )
    assert_is_a_whole_and_harmless_report(shown.stdout)


def test_the_strips_figure_shows_each_label_in_its_colour(folder):
    predictions = mimljax.annotate(
        mimljax.load(folder / "model"), mimljax.read_bags(folder / "data.csv", keep="site")
    )
    figure = mimljax.plots.bag_strips(predictions, max_bags=48)
    figure.draw_without_rendering()
    is_red = np.isclose(
        figure.axes[0].collections[0].get_array(), np.array([0xC5, 0x1B, 0x2D]) / 255
    ).all(-1)
    assert is_red.sum(1).tolist() == [
        np.sum(truth == "novel") for truth in predictions.bags.split(predictions.bags.truth)
    ]


def test_a_signal_ends_a_command_without_pythons_teardown():
    """The teardown would free the code of a step that XLA is still running, and crash."""
    script = """
import atexit, signal
from mimljax.cli import main

def run():
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        print("cleaned up")

atexit.register(print, "teardown")
main.run = run
main.main()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stdout.strip()) == (143, b"cleaned up")
