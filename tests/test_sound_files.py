"""From a folder of sound files to bags: formats, windows, faults and the cache."""

import json
import os
import shutil
import time
import unicodedata

import numpy as np
import pytest
import soxr
from scipy import signal

import mimljax
from mimljax.audio import decoding, spectrogram, windows
from mimljax.bags.disk import DiskArray
from mimljax.bags.sound import Frontend
from mimljax.io.common import DataError, DataNotice
from tests.sounds import RATE, noise, noisy_folder, times_of, with_beeps, write

BEEPS = [(1.05, 1.2, 900), (2.55, 2.7, 2200)]


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "mimljax" / "sound"


@pytest.fixture
def encodings(monkeypatch):
    """Grows by one for each file that is decoded."""
    decoded, stream = [], decoding.Stream.__iter__
    monkeypatch.setattr(decoding.Stream, "__iter__", lambda self: decoded.append(1) or stream(self))
    return decoded


def loud_starts(bags, bag=0):
    return bags.split(times_of(bags)[:, 0])[bag][bags[bag].max(1) > 5].tolist()


@pytest.mark.parametrize(
    ("name", "rate", "channels", "options"),
    [
        ("a.wav", 44_100, 2, {"subtype": "PCM_24"}),
        ("A.WAV", 8000, 6, {"subtype": "FLOAT"}),
        ("site 1/day 2/a.flac", 22_050, 1, {}),
        ("a.ogg", 16_000, 2, {}),
        ("a.mp3", 48_000, 1, {}),
        ("\u00e4 \u9ce5.aiff", 250_000, 1, {}),
    ],
)
def test_every_format_rate_and_channel_count_gives_the_same_windows(
    name, rate, channels, options, tmp_path
):
    samples = with_beeps(noise(4), BEEPS)
    plain = mimljax.read_bags(write(tmp_path / "plain.wav", samples), hop=0.5)
    other = np.zeros((4 * rate, channels))
    other[:, -1] = soxr.resample(samples, RATE, rate)
    write(tmp_path / "folder" / name, other, rate, **options)
    bags = mimljax.read_bags(tmp_path / "folder", sample_rate=RATE, hop=0.5)
    assert bags.ids == (name,) and loud_starts(bags) == loud_starts(plain) == [1.0, 2.5]
    np.testing.assert_array_equal(times_of(bags), times_of(plain))
    assert np.corrcoef(bags[0][[2, 5]].ravel(), plain[0][[2, 5]].ravel())[0, 1] > 0.93


def test_windows_cover_a_recording_and_end_with_it(tmp_path):
    bags = mimljax.read_bags(noisy_folder(tmp_path / "in", a=1.1, b=0.02, c=1.01))
    assert [part.tolist() for part in bags.split(times_of(bags))] == [
        [[0, 0.5], [0.25, 0.75], [0.5, 1], [0.75, 1.1]],
        [[0, 0.02]],
        [[0, 0.5], [0.25, 0.75], [0.5, 1]],
    ]
    assert np.isfinite(bags.instances).all()


@pytest.mark.parametrize("seed", range(12))
def test_pieces_hold_every_window_once_whatever_the_blocks(seed):
    rng = np.random.default_rng(seed)
    rate, window, margin = 100, rng.choice([0.05, 0.5, 3, 45]), rng.choice([0, 0.3, 2.25])
    frontend = Frontend("", rate, window, window * rng.choice([0.2, 0.5, 1]), np.zeros(1))
    count = int(rng.integers(1, 30_000))
    blocks = np.split(np.arange(count), np.sort(rng.integers(count, size=rng.integers(40))))
    found = []
    for samples, starts in windows.pieces(blocks, frontend, margin):
        assert len(samples) <= (1.5 * max(30, window) + 2 * (window + margin)) * rate + 2
        assert (np.diff(samples) == 1).all()
        begins = samples[0] / rate + starts
        assert samples[0] <= max(begins[0] - margin, 0) * rate + 0.51
        assert samples[-1] + 1 >= min((begins[-1] + window + margin) * rate - 0.51, count)
        found += list(begins)
    np.testing.assert_allclose(found, frontend.hop * np.arange(len(found)), atol=1e-9)
    assert found[-1] < count / rate <= found[-1] + window + 0.1 * frontend.hop + 1e-9


def test_a_long_file_keeps_its_times_from_piece_to_piece(tmp_path):
    onsets = [0.05, 29.55, 30.05, 60.05, 119.55]
    samples = with_beeps(noise(120, 11_025), [(at, at + 0.2, 900) for at in onsets], 11_025)
    path = write(tmp_path / "long.flac", samples, 11_025)
    bags = mimljax.read_bags(path, sample_rate=RATE, hop=0.5)
    assert loud_starts(bags) == [0, 29.5, 30, 60, 119.5] and len(bags.instances) == 240


def test_a_feature_against_a_correlation_with_its_filter():
    """The finest rising sweep at the fourth place, from SciPy's spectrogram."""
    samples = with_beeps(noise(2), [(0.7, 0.9, 450)]).astype(np.float32)
    padded = np.pad(samples - samples.mean(), 100, "reflect")
    hertz, _, power = signal.spectrogram(padded, RATE, np.hanning(200), 200, 120, detrend=False)
    power[[0, -1]] *= 2  # SciPy doubles the other bins.
    mels = np.linspace(*2595 * np.log10(1 + np.array([100, 4000]) / 700), 66)
    edges = 700 * (10 ** (mels / 2595) - 1)
    bands = []
    for below, centre, above in zip(edges, edges[1:], edges[2:], strict=False):
        half = max((above - below) / 2, 40)
        weights = np.interp(hertz, [centre - half, centre, centre + half], [0, 1, 0])
        bands.append(np.average(power, 0, weights))
    levels = np.log(bands / np.percentile(bands, 25, axis=1, keepdims=True)).clip(0)
    band, frame = np.meshgrid((np.arange(64) - 13.5) / 1.5, np.arange(-12, 13) / 2, indexing="ij")
    envelope = np.exp(-0.5 * (band**2 + frame**2))
    wave = np.sin(2 * np.pi * 0.21 * (band - frame)) * envelope
    response = signal.correlate2d(np.pad(levels, ((0, 0), (12, 12))), wave, "valid")[0]
    inside = response[50:100] / np.linalg.norm(wave)

    piece = windows.Piece(samples, np.array([0.5]))
    features = spectrogram.Spectrogram(RATE, 0.5)(piece)[0]
    place = 33 + 3 * 8 + 7
    expected = np.sqrt([inside.max(), -inside.min()])
    np.testing.assert_allclose(features[[place, place + 33 * 8]], expected, rtol=2e-5)


def test_gain_offset_and_a_sites_colour_of_noise_hardly_change_the_features(tmp_path):
    samples = with_beeps(noise(4), BEEPS)
    changed = {"a": samples, "b": 1e-4 * samples, "c": samples + 0.4}
    changed["d"] = signal.lfilter([0.3], [1, -0.7], samples)
    for name, values in changed.items():
        write(tmp_path / "in" / f"{name}.wav", values, subtype="DOUBLE")
    first, quiet, offset, coloured = mimljax.read_bags(tmp_path / "in")
    np.testing.assert_allclose(np.square([quiet, offset]), np.square([first, first]), atol=2e-3)
    assert np.corrcoef(first.ravel(), coloured.ravel())[0, 1] > 0.99


def test_a_clean_tone_in_digital_silence_is_heard(tmp_path):
    path = write(tmp_path / "a.wav", with_beeps(np.zeros(4 * RATE), BEEPS))
    loudness = mimljax.read_bags(path, hop=0.5).instances.max(1)
    assert set(loudness.argsort()[-2:]) == {2, 5} and loudness[[0, 3, 7]].max() == 0


@pytest.mark.parametrize("suffix", ["wav", "ogg"])
@pytest.mark.parametrize("silence", [1, 3, 12])
def test_padding_or_a_dropout_does_not_make_the_noise_a_sound(suffix, silence, tmp_path):
    samples = with_beeps(noise(4), BEEPS)
    padded = np.r_[samples[: 2 * RATE], np.zeros(silence * RATE), samples[2 * RATE :]]
    bags = mimljax.read_bags(write(tmp_path / f"a.{suffix}", padded), hop=0.5)
    assert loud_starts(bags) == [1.0, 2.5 + silence]


def test_a_call_that_fills_its_clip_is_heard(tmp_path):
    path = write(tmp_path / "a.wav", with_beeps(noise(0.4), [(0, 0.4, 900)]))
    assert loud_starts(mimljax.read_bags(path)) == [0]


def test_broken_and_silent_files_are_named_and_get_no_window(tmp_path):
    folder = noisy_folder(tmp_path / "in", good=2)
    write(folder / "silent.wav", np.zeros(RATE))
    write(folder / "stuck.wav", np.full(RATE, 0.25))
    write(folder / "nan.wav", np.r_[noise(1), np.nan], subtype="FLOAT")
    write(folder / "header only.wav", np.zeros(0))
    (folder / "empty.wav").touch()
    (folder / "text.mp3").write_text("not sound")
    (folder / "phone.m4a").write_text("x")
    (folder / "._good.wav").write_text("left by macOS")
    (folder / "gone.wav").symlink_to(tmp_path / "nowhere")
    with pytest.warns(DataNotice) as notices:
        bags = mimljax.read_bags(folder)
    said = {str(one.message).split(": ")[-1]: str(one.message) for one in notices}
    assert "'silent.wav', 'stuck.wav'" in said["it is empty or silent, or its channels cancel."]
    assert "'empty.wav', 'text.mp3'" in said["it is damaged, or is not sound."]
    assert "phone.m4a" in said[".m4a is not read, so convert it to WAV or FLAC."]
    assert "nan.wav" in said["some of its samples are not numbers."]
    assert "gone.wav" in str(said) and "header only.wav" in str(said)
    assert len(bags) == 9 and [bags.ids[bag] for bag in np.flatnonzero(bags.sizes)] == ["good.wav"]
    (folder / "good.wav").unlink()
    with pytest.raises(DataError, match="no recording gives a window"):
        mimljax.read_bags(folder)


@pytest.mark.parametrize("suffix", ["wav", "flac"])
def test_a_file_that_was_cut_short_is_named_each_time(suffix, tmp_path):
    path = write(tmp_path / f"a.{suffix}", noise(60))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    for _ in range(2):
        with pytest.warns(DataNotice, match=rf"only the start is read of 'a.{suffix} \(to"):
            assert 15 < times_of(mimljax.read_bags(path)).max() <= 30.1


def test_the_cache_spares_only_what_is_unchanged_and_whole(tmp_path, cache_folder, encodings):
    folder = noisy_folder(tmp_path / "in", a=1, b=1)
    first = mimljax.read_bags(folder)
    np.testing.assert_array_equal(mimljax.read_bags(folder).instances, first.instances)
    assert len(encodings) == 2
    for entry in cache_folder.glob("*.npy"):
        entry.write_bytes(entry.read_bytes()[:-4])
    np.testing.assert_array_equal(mimljax.read_bags(folder).instances, first.instances)
    assert len(encodings) == 4
    write(folder / "a.wav", noise(1, seed=5))
    assert not np.array_equal(mimljax.read_bags(folder)[0], first[0]) and len(encodings) == 5
    assert mimljax.read_bags(folder, hop=0.5).sizes.tolist() == [2, 2]


def test_the_cache_drops_what_was_not_used_for_a_month(tmp_path, cache_folder):
    folder = noisy_folder(tmp_path / "in", a=1, b=1)
    mimljax.read_bags(folder)
    for entry in cache_folder.iterdir():
        os.utime(entry, (time.time() - 4e6,) * 2)
    mimljax.read_bags(folder / "a.wav")
    assert sorted(entry.suffix for entry in cache_folder.iterdir()) == [".json", ".npy"]


def test_it_works_without_a_cache_folder_and_from_disk(tmp_path):
    folder = noisy_folder(tmp_path / "in", a=2, b=1)
    loaded = mimljax.read_bags(folder)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").touch()
    with pytest.warns(UserWarning, match="will not be kept"):
        bags = mimljax.read_bags(folder, on_disk=True)
    assert isinstance(bags.instances, DiskArray)
    np.testing.assert_array_equal(bags.instances, loaded.instances)


def test_a_stop_keeps_the_files_that_were_done(tmp_path, cache_folder, monkeypatch):
    folder, encode = noisy_folder(tmp_path / "in", a=1, b=100), spectrogram.Spectrogram.__call__

    def failing(self, piece):
        if len(piece.starts) > 10:
            raise KeyboardInterrupt
        return encode(self, piece)

    monkeypatch.setattr(spectrogram.Spectrogram, "__call__", failing)
    with pytest.raises(KeyboardInterrupt):
        mimljax.read_bags(folder)
    assert sorted(entry.suffix for entry in cache_folder.iterdir()) == [".json", ".npy"]


def test_a_slip_in_any_table_is_found_before_any_sound_is_decoded(tmp_path, encodings):
    folder = noisy_folder(tmp_path / "in", a=1, b=1)
    (tmp_path / "sheet.csv").write_text("filename,labels\na.wav,jay\nc.wav,owl\n")
    with pytest.raises(DataError, match=r"'b\.wav' of .* have no row"):
        mimljax.read_bags(folder, labels_file=tmp_path / "sheet.csv")
    with pytest.raises(DataError, match="need a start and an end"):
        mimljax.read_bags(folder, truth_file=tmp_path / "sheet.csv")
    assert not encodings


def test_sheets_match_recordings_in_subfolders_and_join_them(tmp_path):
    composed = "for\u00eat"
    for name in ("north/1.wav", "south/1.flac", unicodedata.normalize("NFD", composed) + ".wav"):
        write(tmp_path / "in" / name, noise(1))
    rows = f"file,site,labels\nD:\\survey\\south\\1.flac,s,owl\nnorth/1,n,jay\n{composed},n,jay\n"
    (tmp_path / "in" / "labels.csv").write_text(rows, "utf-8")
    bags = mimljax.read_bags(tmp_path / "in")
    assert bags.ids == (f"{composed}.wav", "north/1.wav", "south/1.flac")
    assert bags.label_sets == [{"jay"}, {"jay"}, {"owl"}]
    joined = mimljax.read_bags(tmp_path / "in", join_by="site")
    assert joined.ids == ("n", "s") and set(joined.columns["file"]) == set(bags.ids)


def test_features_beside_their_recordings_are_still_what_is_read(tmp_path, command):
    folder = noisy_folder(tmp_path / "in", a=1, b=1)
    (folder / "sheet.csv").write_text("bag,labels\na.wav,jay\nb.wav,owl\n")
    (folder / "notes.csv").write_text("recorder,battery\nx,low\n")
    assert mimljax.read_bags(folder).sound is not None
    (folder / "notes.csv").unlink()
    facts = json.loads(
        command("inspect", folder, "--labels-file", folder / "sheet.csv", "--json").out
    )
    assert facts["read_as"]["encoder"] == "spectrogram, at 8,000 Hz" and facts["classes"] == 2
    (folder / "sheet.csv").write_text("bag,labels,pitch\na.wav,jay,1\nb.wav,owl,2\n")
    assert mimljax.read_bags(folder).feature_names == ("pitch",)
    assert mimljax.read_bags(folder, encoder="spectrogram").sound is not None
    with pytest.raises(DataError, match="is for sound files"):
        mimljax.read_bags(folder / "sheet.csv", window=1)


def test_the_median_rate_is_used_and_narrower_recordings_are_named(tmp_path):
    for name, rate in {"a": 8000, "b": 16_000, "c": 48_000}.items():
        write(tmp_path / "in" / f"{name}.wav", noise(1, rate), rate)
    with pytest.warns(DataNotice, match=r"as low as 8,000 in 'a\.wav'"):
        assert mimljax.read_bags(tmp_path / "in").sound.frontend.sample_rate == 16_000


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 500}, "window= .* from 0.002 to 60 seconds"),
        ({"window": float("nan")}, "window= .* from"),
        ({"hop": 0.6}, "hop= .* from 0.01 to 0.5"),
        ({"hop": 0}, "hop= .* from"),
        ({"sample_rate": 16}, "sample_rate= .* Hz"),
        ({"encoder": "perch"}, "must be spectrogram, birdnet, an .onnx file"),
        ({"encoder": "gone.onnx"}, "gone.onnx: the encoder's file is not there"),
        ({"features": "f1"}, "sound has no columns"),
        ({"like": "model.mimljax"}, "like= must be a classifier"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        mimljax.read_bags(noisy_folder(tmp_path / "in", a=1), **options)
