"""The review page in Chromium, from a click to a refitted model."""

import base64
import html
import io
import os
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import soundfile
from PIL import Image
from playwright.sync_api import sync_playwright

import mimljax
from mimljax.results.clips import Clip
from tests.sounds import LINEAR, noise, with_beeps, write

pytestmark = pytest.mark.usefixtures("own_cache")
SCRIPT = '<img src=x onerror="window.hacked=1"> & \u9ce5'
FORMULA = '=HYPERLINK("x") \'</script><!--'
FIXED = ["--model", "linear", "--penalty", "0.02", "--novel-weight", "1", "--no-size-neutral"]


def name_of(number):
    hostile = '=1+1,<b onclick="window.hacked=1">\'' if os.name == "posix" else "=1+1,'"
    return f"{hostile}{number}.flac"


@pytest.fixture(scope="module")
def folder(tmp_path_factory, command, own_cache):
    """Each recording has a beep of no class, and perhaps one of each class."""
    folder, labels = tmp_path_factory.mktemp("review"), {}
    for number in range(24):
        pairs = enumerate([(SCRIPT, 1.05, 600), (FORMULA, 3.05, 2800)])
        present = [sound for bit, sound in pairs if number >> bit & 1]
        beeps = [(at, at + 0.3, hertz) for _, at, hertz in [*present, ("", 5.05, 1500)]]
        place = folder / ("new" if number >= 16 else "old") / name_of(number)
        write(place, with_beeps(noise(7, seed=number), beeps))
        labels[name_of(number)] = ";".join(name for name, *_ in present)
    pd.Series(labels, name="labels")[:16].to_csv(folder / "sheet.csv", index_label="filename")
    reading = folder / "old", "--labels-file", folder / "sheet.csv", "--verbatim-labels"
    assert command("fit", *reading, *FIXED, "-o", folder / "model").code == 0
    outputs = "-o", folder / "windows.csv", "--review", folder / "review.html"
    outcome = command(
        "predict", folder / "model", folder / "new", *outputs, "--report", folder / "report.html"
    )
    assert outcome.code == 0, outcome.err
    return folder


@pytest.fixture
def page():
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if browser is None:
        pytest.skip("needs Chromium on the PATH")
    with sync_playwright() as playwright:
        page = (
            playwright.chromium.launch(executable_path=browser).new_context(offline=True).new_page()
        )
        faults = []
        page.on("pageerror", faults.append)
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda one: one.url.startswith("http") and faults.append(one.url))
        yield page
        assert not faults and page.evaluate("window.hacked") is None


def saved(page, path, button="Save"):
    with page.expect_download() as download:
        page.get_by_role("button", name=button, exact=True).click()
    download.value.save_as(path)
    return pd.read_csv(path, dtype=str, keep_default_na=False)


def test_each_clip_is_the_sound_that_its_row_names(folder):
    cards = (folder / "review.html").read_text("utf-8").split("<section")[1:]
    assert len(cards) > 16
    for card in cards:
        name = html.unescape(re.search("<b><bdi>(.*?)</bdi>", card)[1])
        first, last = map(float, re.findall(r"<span>([\d.]+) s</span>", card))
        start, end = map(float, re.findall(r"<bdi>(?:start|end)</bdi> <bdi>(.*?)</bdi>", card))
        flac = base64.b64decode(re.search('data:audio/flac;base64,([^"]+)', card)[1])
        clip, rate = soundfile.read(io.BytesIO(flac))
        whole, _ = soundfile.read(folder / "new" / name)
        assert np.corrcoef(clip, whole[round(first * rate) : round(last * rate)])[0, 1] > 0.99999
        left, width = map(float, re.search(r"left: ([\d.]+)%; width: ([\d.]+)%", card).groups())
        boxed = first + (last - first) * np.array([left, left + width]) / 100
        np.testing.assert_allclose(boxed, [start, end], atol=2e-3)


@pytest.mark.parametrize(
    ("suffix", "rate", "played_at"),
    [
        ("mp3", 44_100, 44_100),
        ("ogg", 22_050, 22_050),
        ("wav", 250_000, 25_000),
        ("wav", 500, 50_000),
    ],
)
def test_a_clip_from_deep_in_any_file_is_in_place_and_playable(suffix, rate, played_at, tmp_path):
    samples = with_beeps(noise(12, rate), [(10.4, 10.6, rate / 4)], rate)
    clip = Clip.of(write(tmp_path / f"a.{suffix}", samples, rate), 10, 11)
    played, found = soundfile.read(io.BytesIO(base64.b64decode(clip.audio().partition(",")[2])))
    assert found == played_at and np.corrcoef(played, samples[10 * rate : 11 * rate])[0, 1] > 0.95
    shown = clip.spectrogram(100)
    picture = Image.open(io.BytesIO(base64.b64decode(shown["picture"].partition(",")[2])))
    brightness = np.asarray(picture.convert("L"), float)
    hertz, heights = zip(*((1000 * float(name[:-4]), y) for name, y in shown["ticks"]), strict=True)
    row = brightness[:, 45:55].mean(1).argmax()
    assert (
        abs(brightness[row].clip(150).dot(np.arange(100)) / brightness[row].clip(150).sum() - 50)
        < 1
    )
    assert brightness[row, 42:58].min() > brightness[row, :25].max()
    for tick, height in zip(hertz, heights, strict=True):
        assert (tick < rate / 4) == (height < 100 - row / 1.6) or abs(height - 100 + row / 1.6) < 2


@pytest.mark.slow
def test_from_a_click_to_a_refitted_model(folder, page, command, tmp_path):
    page.goto((folder / "review.html").as_uri())
    page.keyboard.press(" ")
    page.wait_for_timeout(400)
    assert page.evaluate("document.querySelector('audio').played.length") == 1
    empty = saved(page, tmp_path / "review.csv")
    assert set(empty.answer) == {""}
    new, cards = "<i>coo</i>".replace("/", ""), page.locator("section")
    for number, row in enumerate(empty.itertuples()):
        card = cards.nth(number)
        beeps = {SCRIPT: 1.2, FORMULA: 3.2, new: 5.2}
        name = next(
            (name for name, at in beeps.items() if float(row.start) < at < float(row.end)), None
        )
        if name is None:
            page.keyboard.press("b")
        elif name == new and not card.locator("[data-key='3']").count():
            page.keyboard.press("a")
            page.keyboard.type(new)
            page.keyboard.press("Enter")
        elif row.guess.lstrip("'") == name and number % 2:
            page.keyboard.press("y")
        else:
            card.locator(".classes button", has_text=name).click()
        if number == 5:
            page.reload()
            assert page.locator("section.answered").count() == 6
    assert (
        page.locator("#progress").inner_text().startswith(f"{len(empty)} of {len(empty)} answered")
    )
    assert not page.locator("section i, section img:not([src^='data:'])").count()
    table = saved(page, tmp_path / "review.csv")
    assert {"yes", "background", f"new: {new}", SCRIPT} <= set(table.answer)
    assert not any(cell.startswith("=") for cell in table.to_numpy().ravel())

    reading = folder / "old", "--labels-file", folder / "sheet.csv", "--verbatim-labels"
    outcome = command(
        "fit", *reading, *FIXED, "--answers", tmp_path / "review.csv", "-o", tmp_path / "m"
    )
    assert outcome.code == 0, outcome.err
    model = mimljax.load(tmp_path / "m")
    bags = mimljax.read_bags(folder / "old", like=model)
    events = mimljax.event_table(mimljax.annotate(model, bags))
    truth = [
        (name_of(number), at - 0.15, at + 0.15, name)
        for number in range(16)
        for (name, at), is_there in zip(beeps.items(), (number & 1, number & 2, True), strict=True)
        if is_there
    ]
    scores = mimljax.metrics.event_scores(truth, events)
    assert scores["recall"] == 1 and scores["precision"] > 0.8

    page.goto((folder / "report.html").as_uri())
    assert page.locator(".recording b").first.inner_text().startswith("=1+1,")
    assert SCRIPT in page.locator(".lane div").all_inner_texts()


@pytest.mark.slow
def test_answers_outlive_a_page_that_is_written_again(folder, page, command, tmp_path):
    path = tmp_path / "review.html"
    predict = (
        "predict",
        folder / "model",
        folder / "new",
        "-o",
        tmp_path / "w.csv",
        "--review",
        path,
    )
    assert command(*predict, "--questions", 5).code == 0
    page.goto(path.as_uri())
    for key in ("1", "s", "b", "ArrowUp", "2"):
        page.keyboard.press(key)
    assert command(*predict, "--questions", 9).code == 0
    page.reload()
    assert page.locator("section").count() == 9 and not page.locator(".answered").count()
    earlier = saved(page, tmp_path / "earlier.csv", "Save those")
    first, second = mimljax.load(folder / "model").classes_
    assert [answer.lstrip("'") for answer in earlier.answer] == [first, "", second, "", ""]
    page.reload()
    assert not page.locator(".notice").count()
    assert "up to 1,000 questions" in command(*predict, "--questions", 5000).err


@pytest.mark.slow
def test_tables_and_photos_get_the_page_without_sound(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    kinds = rng.integers(30, size=(60, 2))
    table = pd.DataFrame(4 * np.eye(30)[kinds.ravel()] + rng.random((120, 30))).add_prefix("f")
    table["bag"] = np.arange(120) // 2
    table["labels"] = np.repeat([f"kind {one};kind {other}" for one, other in kinds], 2)
    table["photo"] = [f"{row}.png" for row in range(120)]
    for row in range(0, 120, 2):
        Image.new("RGB", (8, 8), (2 * row, 0, 0)).save(f"{row}.png")
    bags = mimljax.read_bags(table, keep="photo", verbatim_labels=True, verbatim_ids=True)
    model = mimljax.MIMLClassifier(**LINEAR | {"miss_rate": 0}).fit(bags)
    questions = mimljax.review_table(mimljax.annotate(model, bags), "review.html", n_questions=30)
    page.goto((tmp_path / "review.html").as_uri())
    assert not page.locator("audio").count()
    for card, photo in zip(page.locator("section").all(), questions.photo, strict=True):
        sources = [image.get_attribute("src") for image in card.locator("img").all()]
        reds = [
            Image.open(io.BytesIO(base64.b64decode(source.partition(",")[2]))).getpixel((4, 4))[0]
            for source in sources
        ]
        assert reds == pytest.approx([2 * int(photo[:-4])] if os.path.exists(photo) else [], abs=3)
    number = int((questions.instance != "").argmax())
    page.locator("section").nth(number).locator("select").select_option("kind 7")
    saved(page, "review.csv")
    with pytest.warns(UserWarning, match="overrule labels"):
        known = mimljax.with_answers(bags, "review.csv").known
    assert bags.columns["photo"][known == "kind 7"].tolist() == [questions.photo[number]]
