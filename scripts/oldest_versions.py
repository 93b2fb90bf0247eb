"""Prints the oldest version that setup.py allows of each library, where requirements.lock has a newer one.

`make test-slow` installs these apart, and tests/test_packaging.py runs jobs on them. Other tests use the lock file.
"""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
LOCKED = set(re.findall(r"^\S+", (ROOT / "requirements.lock").read_text(), re.MULTILINE))

for name, version in re.findall(r'^ {8}"([\w.-]+)(?:\[\w+\])?>=([\d.]+),<', (ROOT / "setup.py").read_text(), re.M):
    if (pin := f"{name.replace('.', '-')}=={version}") not in LOCKED:
        print(pin)
