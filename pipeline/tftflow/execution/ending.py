"""How a command ends."""

from typing import NamedTuple

# The exit statuses.
DONE = 0
FAILED = 1
REFUSED = 2  # before the job started
INTERRUPTED = 130


class Ending(NamedTuple):
    """What a command tells its caller."""

    status: int
    message: str = ""  # why it did not succeed
    output: str = ""  # the folder that holds the result
    blames_data: bool = False  # whether the input is at fault, and not the config or the machine
