"""Prints the text in each picture that is named on standard input."""

import json
import sys

from rapidocr_onnxruntime import RapidOCR

engine = RapidOCR()
for line in sys.stdin:
    found, _ = engine(line.strip())
    print(json.dumps([text for _, text, _ in found]), flush=True)
