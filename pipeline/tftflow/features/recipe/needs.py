"""What a config does with its raw columns, as far as that decides how they are read."""

from __future__ import annotations

from collections.abc import Collection, Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tftflow.columns.inference.precision import AllBut, Needs
from tftflow.columns.kinds import HIDDEN
from tftflow.config.settings import Settings
from tftflow.features.recipe.derived import closure, expressions, reads_of
from tftflow.features.recipe.lookups import Lookup
from tftflow.features.recipe.resolution import label_inputs
from tftflow.features.recipe.step_lists import known_steps
from tftflow.features.steps import Step
from tftflow.features.steps.numbers import Cast
from tftflow.features.steps.text import Split


class _Use(NamedTuple):
    """A feature as the config has it. A mistake in it is reported when the recipe is made."""

    name: str
    columns: list[str]
    features: list[str]
    steps: list[Step]

    @property
    def is_served(self) -> bool:
        """Whether the graph reads its columns. An aggregate's only the fit does."""
        return not any(step.reads_key_only for step in self.steps)


def needs_of(settings: Settings, lookups: Mapping[str, Lookup], is_fitted: bool = False) -> Needs:
    reads = reads_of(settings, lookups)
    derived = [name for name in reads if not name.startswith(HIDDEN)]
    tested = [name for name in expressions(settings) if name.startswith(HIDDEN)]
    tested += [rule.column for rule in settings.filter if not isinstance(rule, str)]
    tested += [*(name for check in settings.checks for name in check.unique or ()), settings.splits.column or ""]
    tested = closure([*tested, *settings.matching_columns, *filter(None, [settings.weight])], reads)
    in_events = [
        column for name, one in settings.history.items() if not one.files for column in event_columns(settings, name)
    ]
    in_events += [column for one in settings.history.values() if not one.files for column in one.order_by]
    clocks = [name for one in settings.history.values() for name in one.time]
    clocks += [one.known_at for one in settings.history.values() if one.known_at and not one.files]
    matched = [key for one in settings.history.values() for key in one.by]
    windowed = dict.fromkeys(closure([*in_events, *clocks], reads), "a history reads it")
    tested += windowed
    if is_fitted or settings.preprocessing.is_user_code:
        exact = {} if is_fitted else dict(_behind(derived, reads, settings))  # the code may read any of them
        return Needs(exact, closure(settings.keep, reads), tested, texts=_texts((), settings), is_fitted=is_fitted)

    written = [_use(name, entry) for name, entry in settings.features.items()]
    named = {*settings.keep, *settings.drop, *(name for use in written for name in use.columns)}
    labels = [name for name in settings.label_columns if name not in named]
    others = [name for name in derived if name not in named and name not in labels]
    leaking = label_inputs(settings.label_columns, {name: reads[name] for name in settings.columns})
    has_defaults, keeps_others = settings.other_columns == "default", settings.other_columns == "keep"
    defaulted = [name for name in others if has_defaults and name not in leaking]
    defaults = [known_steps(steps) for steps in settings.defaults.values() if has_defaults]
    uses = [*written, *(_Use(name, [name], [], []) for name in [*labels, *defaulted])]
    uses += [_Use("the default steps", [], [], steps) for steps in defaults]

    served = [name for use in uses if use.is_served for name in use.columns]
    keys = {key: f"it is a key of {use.name!r}" for use in uses for step in use.steps for key in step.key_columns}
    fitted = [name for use in uses if not use.is_served for name in use.columns]
    fitted += [step.named(role) for use in uses for step in use.steps for role in ("weights", "labels")]
    kept = closure([*settings.keep, *filter(None, fitted), *others * keeps_others], reads)
    unstepped = (named | leaking) - set(served)
    return Needs(
        exact=windowed | dict(_behind([*served, *keys], reads, settings)) | dict(_combined(written)) | keys,
        kept=AllBut((named | set(labels)) - set(kept)) if keeps_others else kept,
        tested=tested,
        stepped=AllBut(unstepped) if has_defaults else served,
        spelt=[name for use in written if _is_spelt(use.steps) for name in use.columns],
        lists=_lists(written, settings),
        epochs=[*(name for use in written if _is_calendar(use.steps) for name in use.columns), *clocks],
        texts=_texts(written, settings) | set(matched),
        by_type=AllBut((named | leaking) - set(labels)) if has_defaults else labels,
    )


def needs_of_lookup(name: str, settings: Settings) -> Needs:
    """Under the table's own names for its columns."""
    needs, keys = needs_of(settings, {}), tuple(settings.lookups[name].on.values())
    texts, by_type = _Joined(name, needs.texts, keys), _Joined(name, needs.by_type)
    return Needs(kept=AllBut(()), texts=texts, by_type=by_type)


def needs_of_events(name: str, settings: Settings, columns: Collection[str]) -> Needs:
    """Of a history's `files`, under their own names. ``columns`` are all that it reads."""
    given, needs = settings.history[name], needs_of(settings, {})
    clocks, texts = (
        [*given.time.values(), *filter(None, [given.known_at])],
        _Joined(name, needs.texts, [*given.by.values()]),
    )
    return Needs(dict.fromkeys(columns, "a history reads it"), epochs=clocks, texts=texts, by_type=())


def event_columns(settings: Settings, history: str) -> list[str]:
    """Those that features read."""
    sources = (source for name, entry in settings.features.items() for source in _use(name, entry).columns)
    return list(dict.fromkeys(one.removeprefix(f"{history}.") for one in sources if one.startswith(f"{history}.")))


@dataclass(frozen=True)
class _Joined:
    lookup: str
    names: Container[str]
    others: Container[str] = ()

    def __contains__(self, column: object) -> bool:
        return f"{self.lookup}.{column}" in self.names or column in self.others


def _use(name: str, entry: Any) -> _Use:
    given: list[Any] = [name]
    if isinstance(entry, dict) and entry.keys() & {"from", "steps"}:
        given = entry["from"] if isinstance(entry.get("from"), list) and entry["from"] else [entry.get("from") or name]
        entry = entry.get("steps")
    features = [str(one.get("feature")) for one in given if isinstance(one, dict)]
    return _Use(name, [str(one) for one in given if not isinstance(one, dict)], features, known_steps(entry))


def _behind(names: Iterable[str], reads: Mapping[str, Sequence[str]], settings: Settings) -> Iterator[tuple[str, str]]:
    """The columns that these derived ones are made from, and why each counts."""
    for name in reversed(closure(names, reads)):
        why = f"the SQL of {name!r} reads it" if name in settings.columns else "it is the key of a lookup"
        yield from ((other, why) for other in reads.get(name, ()))


def _combined(uses: Sequence[_Use]) -> Iterator[tuple[str, str]]:
    """The columns of the steps on several, also through features that leave their values as they are."""
    plain = {use.name: use for use in uses if all(step.keeps_units for step in use.steps)}
    for use in (use for use in uses if use.is_served and len(use.columns) + len(use.features) > 1):
        if step := next((step for step in use.steps if step.combines and not step.named("code")), None):
            inner = closure(use.features, {name: one.features for name, one in plain.items()})
            unwritten = [name for name in inner if all(name != one.name for one in uses)]
            columns = [*use.columns, *unwritten, *(c for name in inner if name in plain for c in plain[name].columns)]
            yield from ((name, f"{step.name} reads it in {use.name!r}") for name in columns)


def _first_change(steps: Sequence[Step]) -> Step | None:
    return next((step for step in steps if isinstance(step, Cast) or not step.keeps_units), None)


def _is_spelt(steps: Sequence[Step]) -> bool:
    return isinstance(step := _first_change(steps), Cast) and not step.dtype.startswith("float")


def _is_calendar(steps: Sequence[Step]) -> bool:
    return bool((step := _first_change(steps)) and step.reads_calendar_only)


def _texts(uses: Sequence[_Use], settings: Settings) -> set[str]:
    """Those that a step for text or for tokens reads, or that SQL takes for text, and the keys of lookups."""
    firsts = ((use, _first_change(use.steps)) for use in uses)
    texts = {name for use, step in firsts if step and "float" not in step.types for name in use.columns}
    texts.update([one.removeprefix(f"{name}.") for one in texts for name in settings.history])
    texts.update(key for lookup in settings.lookups.values() for key in lookup.on)
    if found := expressions(settings):
        from tftflow.features.sql import text_columns

        texts.update(name for text, _ in found.values() for name in text_columns(text))
    return texts


def _lists(uses: Sequence[_Use], settings: Settings) -> Container[str]:
    """Those that a step or an expression takes as a list, unless another needs a vector."""
    lists, vectors = set[str](), set[str]()
    for use in uses:
        for step in use.steps:
            needs_vector = "list" not in step.layouts or getattr(step, "elementwise", False)
            if needs_vector or step.reads_lists or isinstance(step, Split):
                (vectors if needs_vector else lists).update(use.columns)
                break
    if texts := expressions(settings):
        from tftflow.features.sql import list_columns

        lists.update(name for text, _ in texts.values() for name in list_columns(text))
    return lists - vectors
