"""The time of a second tftflow.preview in one process. Usage: preview_twice.py CONFIG OUTPUT"""

import sys
import time
from pathlib import Path

import tftflow

tftflow.preview(sys.argv[1])
started = time.perf_counter()
rows, output = len(tftflow.preview(sys.argv[1])), Path(sys.argv[2])
output.mkdir()
(output / "seconds").write_text(f"{time.perf_counter() - started} {rows}")
