"""Checks the names that features share: those of their outputs, and those of their vocabularies."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from tftflow.errors import ConfigKey, suggest
from tftflow.features.recipe.recipe import Chain
from tftflow.features.recipe.step_lists import StepParser
from tftflow.features.steps.context import Slot


def check_output_names(chains: Sequence[Chain], keep: Sequence[str], parser: StepParser) -> None:
    """Refuses a name under which two features, or a feature and a kept column, would be written."""
    owners: dict[str, tuple[str, ConfigKey]] = dict.fromkeys(keep, ("the kept column", ("keep",)))
    for chain in chains:
        owner = f"the feature {chain.name!r}" if chain.key else f"the default steps of the column {chain.name!r}"
        for output in dict.fromkeys([chain.name, *chain.outputs]):
            if output in owners:
                other, other_key = owners[output]
                message = f"two outputs are named {output!r}: from {other}, and from {owner}. Rename or drop one."
                parser.refuse(message, chain.key or other_key)
            owners[output] = owner, chain.key


def check_vocabularies(chains: Mapping[str, Chain], written: Collection[str], parser: StepParser) -> dict[str, Slot]:
    """Checks the vocabularies that steps borrow, share or name. ``written`` are the features that the config has.

    It returns the leader of each shared vocabulary: the first step that names it, which is fitted for all.
    """
    owners = [name for name, chain in chains.items() if chain.vocabulary_step is not None]
    already_refused = [name for name in written if name not in chains]
    assets = _Assets(chains)
    for chain in chains.values():
        key = chain.key or ("defaults",)
        for index, step in enumerate(chain.steps):
            borrowed_from = step.named("vocabulary")
            if borrowed_from is not None and borrowed_from not in owners and borrowed_from not in already_refused:
                parser.refuse(f"no feature {borrowed_from!r} has a vocabulary. {suggest(borrowed_from, owners)}", key)
            if not step.writes_asset:
                continue
            for slot in chain.slots(index):
                if problem := assets.claim(slot):
                    parser.refuse(problem, key)
    return assets.leaders


class _Assets:
    """Keeps track of which step writes each vocabulary file."""

    def __init__(self, chains: Mapping[str, Chain]) -> None:
        self._chains = chains
        self._writers: dict[str, Slot] = {}  # by the file's name
        self.leaders: dict[str, Slot] = {}  # by the name under which steps share a vocabulary

    def claim(self, slot: Slot) -> str | None:
        """Records that this use of a step writes its file, and returns the problem if it may not."""
        chain = self._chains[slot.feature]
        step = chain.steps[slot.step]
        shared = step.named("shared")
        leader = self.leaders.setdefault(shared, slot) if shared else slot
        if step != self._chains[leader.feature].steps[leader.step]:
            return f"{chain.name!r} shares {shared!r} with {leader.feature!r}. Give both the same parameters."
        name = chain.asset_name(slot)
        if self._writers.setdefault(name, leader) != leader:
            return f"two vocabularies are named {name!r}. Rename one."
        return None
