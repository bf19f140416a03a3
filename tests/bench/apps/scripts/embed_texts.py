"""Embeds the lines of each text file that is named on standard input, into a .npy."""

import json
import sys
from pathlib import Path

import numpy as np
from fastembed import TextEmbedding
from fastembed.common.model_description import ModelSource, PoolingType

NAME = "Xenova/all-MiniLM-L6-v2"

TextEmbedding.add_custom_model(NAME, PoolingType.MEAN, True, ModelSource(hf=NAME), dim=384)
model = TextEmbedding(NAME)
for line in sys.stdin:
    np.save("embeddings.npy", list(model.embed(Path(line.strip()).read_text().splitlines())))
    print(json.dumps(str(Path("embeddings.npy").absolute())), flush=True)
