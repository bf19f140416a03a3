"""Prints the types of the files in each folder that is named on standard input."""

import json
import sys
from pathlib import Path

from magika import Magika

magika = Magika()
for line in sys.stdin:
    results = magika.identify_paths(sorted(Path(line.strip()).iterdir()))
    print(json.dumps([(str(result.output.label), result.score) for result in results]), flush=True)
