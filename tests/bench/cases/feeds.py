"""Inputs as applications have them, other than pictures: text, speech, and the bytes of files."""

import json
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tests.cli import ROOT, Arrays, peer_session, run_peer

# "A dull knife is more dangerous than a sharp one, because it slips. Hold the blade at the same
# angle for every stroke.", in BERT's uncased word pieces and as it is spoken.
TOKENS = (
    1037, 10634, 5442, 2003, 2062, 4795, 2084, 1037, 4629, 2028, 1010, 2138, 2009, 17433, 1012,
    2907, 1996, 6085, 2012, 1996, 2168, 6466, 2005, 2296, 6909, 1012,
)  # fmt: skip
PHONEMES = (
    "ɐ dˈʌl nˈaɪf ɪz mˈoːɹ dˈeɪndʒɚɹəs ðɐn ɐ ʃˈɑːɹp wˈʌn, bɪkˈʌz ɪt slˈɪps. "  # noqa: RUF001
    "hˈoʊld ðə blˈeɪd æt ðə sˈeɪm ˈæŋɡəl fɔːɹ ˈɛvɹi stɹˈoʊk. "  # noqa: RUF001
)
PAD, CLS, SEP = 0, 101, 102
PIPER_RATE, RATE = 22050, 16000

Samples = NDArray[np.float32]


def tokens(*lengths: int) -> Arrays:
    """A batch of texts, padded to the longest."""
    ids = np.full((len(lengths), max(lengths)), PAD, np.int64)
    for row, length in zip(ids, lengths, strict=True):
        row[:length] = [CLS, *np.resize(TOKENS, length - 2), SEP]
    return {
        "input_ids": ids,
        "attention_mask": (ids != PAD).astype(np.int64),
        "token_type_ids": np.zeros_like(ids),
    }


def phonemes(count: int) -> str:
    return (PHONEMES * (count // len(PHONEMES) + 1))[:count]


def for_piper(model: Path, count: int) -> Arrays:
    """With the noise at 0, so that every run gives the same speech."""
    numbers = json.loads(model.with_suffix(".json").read_text())["phoneme_id_map"]
    ids = [numbers[symbol][0] for symbol in f"^_{'_'.join(phonemes(count))}_$"]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array([0, 1, 0], np.float32),
    }


def for_kokoro(model: Path, count: int) -> Arrays:
    """The voice is a random one."""
    numbers = json.loads(model.with_suffix(".json").read_text())["model"]["vocab"]
    return {
        "input_ids": np.array([[0, *(numbers[symbol] for symbol in phonemes(count)), 0]], np.int64),
        "style": 0.2 * np.random.default_rng(0).standard_normal((1, 256), dtype=np.float32),
        "speed": np.ones(1, np.float32),
    }


def spoken(piper: Path) -> Samples:
    """Piper's speech at 16 kHz."""
    speech = run_peer(peer_session(piper), for_piper(piper, len(PHONEMES)))["output"].ravel()
    times = np.arange(0, len(speech) - 1, PIPER_RATE / RATE)
    return np.asarray(np.interp(times, np.arange(len(speech)), speech), np.float32)


def windows(speech: Samples, count: int, length: int) -> Samples:
    """From the middle of the first words on."""
    return np.resize(speech[RATE // 4 :], (count, length))


def for_silero(speech: Samples, batch: int, rate: int = RATE) -> Arrays:
    """32 ms of each stream after 4 ms of context, with the state that some earlier sound left."""
    return {
        "input": windows(speech[:: RATE // rate], batch, rate * 36 // 1000),
        "state": 0.1 * np.random.default_rng(0).standard_normal((2, batch, 128), dtype=np.float32),
        "sr": np.array(rate, np.int64),
    }


def for_silero_sequence(speech: Samples, count: int) -> Arrays:
    state = np.zeros((1, 1, 128), np.float32)
    return {"input": windows(speech, count, 576), "h": state, "c": state}


def log_mel(speech: Samples, batch: int, frames: int) -> Samples:
    """80 bands for each 10 ms, scaled as Whisper's are."""
    sound = windows(speech, batch, 160 * frames + 240)
    pieces = np.lib.stride_tricks.sliding_window_view(sound, 400, axis=1)[:, ::160]
    power = np.abs(np.fft.rfft(pieces * np.hanning(400))) ** 2
    edges = 700 * (np.geomspace(1, 1 + RATE / 2 / 700, 82) - 1)
    hertz = np.fft.rfftfreq(400, 1 / RATE)
    bands = [
        np.interp(hertz, edges[i : i + 3], (0, 2 / (edges[i + 2] - edges[i]), 0)) for i in range(80)
    ]
    level = np.log10(np.maximum(power @ np.transpose(bands), 1e-10))
    return np.asarray(np.maximum(level, level.max() - 8) / 4 + 1, np.float32)


def file_ends(*names: str) -> Arrays:
    """The first and last 1024 bytes of files of this project, as Magika takes them."""
    contents = [(ROOT / name).read_bytes() for name in names]
    padding = [256] * 1024
    rows = [[*data, *padding][:1024] + [*padding, *data][-1024:] for data in contents]
    return {"bytes": np.array(rows, np.int32)}
