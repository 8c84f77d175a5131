"""Runnable scripts. This file lets tests and benchmarks import them too."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))  # scripts import their neighbours by bare name
