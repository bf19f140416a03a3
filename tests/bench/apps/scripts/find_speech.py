"""Prints where there is speech in each 16 kHz recording that is named on standard input."""

import json
import sys
import wave

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad

model = load_silero_vad(onnx=True)
for line in sys.stdin:
    with wave.open(line.strip()) as recording:
        samples = np.frombuffer(recording.readframes(recording.getnframes()), np.int16)
    sound = torch.from_numpy(samples / np.float32(32768))
    print(json.dumps(get_speech_timestamps(sound, model)), flush=True)
