"""detect_objects.py YOLO.onnx: prints what is in the pictures of each folder on standard input."""

import json
import sys

from ultralytics import YOLO

model = YOLO(sys.argv[1], task="detect")
for line in sys.stdin:
    results = model(line.strip(), verbose=False)
    print(json.dumps([result.boxes.data.tolist() for result in results]), flush=True)
