import os
from pathlib import Path

CACHE_DIR = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "whet"
MODELS_DIR = CACHE_DIR / "models"
