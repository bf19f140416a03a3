"""speak.py VOICE.onnx: reads out each text file that is named on standard input, into a .wav."""

import json
import sys
import wave
from pathlib import Path

from piper import PiperVoice, SynthesisConfig

voice = PiperVoice.load(sys.argv[1])
# Without noise, the same text gives the same sound.
settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
for line in sys.stdin:
    with wave.open("speech.wav", "wb") as file:
        voice.synthesize_wav(Path(line.strip()).read_text(), file, settings)
    print(json.dumps(str(Path("speech.wav").absolute())), flush=True)
