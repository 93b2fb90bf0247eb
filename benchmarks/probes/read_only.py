"""Parse an input into typed batches, on one core, and do nothing else. Usage: read_only.py INPUT OUTPUT"""

import sys
import time
from pathlib import Path

from tftflow.columns.read_spec import Part
from tftflow.config.settings import InputSettings
from tftflow.input.rows import Block, Selection, read_block
from tftflow.input.source import inspect_input

source, output = inspect_input(InputSettings(files=(sys.argv[1],)), user_code=False), Path(sys.argv[2])
started = time.perf_counter()
block = Block(0, tuple(map(Part, source.files)))
rows = sum(
    len(batch) for routed in read_block(block, source.read_spec, Selection()) for batch in routed.splits.values()
)
output.mkdir()
(output / "seconds").write_text(f"{time.perf_counter() - started} {rows}")
