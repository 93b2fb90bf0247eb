"""Reads numbers as a spreadsheet shows them: with a currency, a percent sign or a unit, and negative ones in brackets.

Arrow and TensorFlow share RE2, so one list of rewrites strips the unit both in a job and in `serving_text`.
"""

from __future__ import annotations

import functools

import pyarrow as pa
import pyarrow.compute as pc

PERCENT = "%"
CURRENCY = (
    r"(?:[A-Z]{1,3})?\p{Sc}|kr\.?|zł|Kč|Ft|"
    "USD|EUR|GBP|JPY|CNY|CHF|CAD|AUD|NZD|INR|BRL|MXN|SEK|NOK|DKK|PLN|CZK|HUF|RUB|TRY|KRW|SGD|HKD|ZAR"
)
_MEASURE = r"[mk]g|lbs?|oz|[kcm]m|mi|ft|ml|mL|ms|sec|min|hrs?|°[CF]?|[kM]Wh?|[kKMGT]i?B|km/h|m/s|mph|k?m[²³]|k?Hz|kcal"
_LETTER = "[gtmlLshWV]"  # a unit only after a space, since 80s and 12m are as likely codes
_SPACE = r"[ \x{a0}\x{202f}]"
_DIGITS = r"(?:[\d.,][\d.,' \x{2019}\x{a0}\x{202f}\x{2009}]*?|-)"
_SIGN = r"[-+\x{2212}(]?"
_NUMBER_WITH_UNIT = (
    rf"^{_SIGN}(?:(?P<before>{CURRENCY}){_SPACE}*{_SIGN})?{_DIGITS}[-)]?"
    rf"(?:{_SPACE}*(?P<after>%|{CURRENCY}|{_MEASURE})|{_SPACE}(?P<letter>{_LETTER}))?[-)]?$"
)
_ACCOUNTING = r"^\([\d.,].*\)$|^[\d.,].*-$"  # (5) or 5-


def units_of(text: pa.Array) -> pa.Array:
    """Returns each number's unit, which is empty if it has none. Text that is no number gives null."""
    before, after, letter = pc.extract_regex(text, _NUMBER_WITH_UNIT).flatten()
    return pc.binary_join_element_wise(before, after, letter, pa.scalar("", before.type))


def are_money(units: pa.Array) -> pa.Array:
    return pc.match_substring_regex(units, f"^(?:{CURRENCY})$")


def units_in(distinct: pa.Array) -> list[str]:
    """Returns the units of these cells, the commonest first.

    If there is none, but negative numbers are written as in accounts, the result is the empty unit alone.
    """
    units = units_of(distinct)
    counts = pc.value_counts(units.filter(pc.not_equal(units, ""))).to_pylist()
    if counts:
        counts.sort(key=lambda entry: (-entry["counts"], entry["values"]))
        return [entry["values"] for entry in counts]
    numbers = distinct.filter(units.is_valid())
    has_negatives = pc.match_substring_regex(numbers, _ACCOUNTING).true_count > 0
    are_codes = pc.match_substring_regex(numbers, r"^\(\d+\)$").false_count == 0  # such as area codes
    are_grades = pc.ends_with(distinct, "+").true_count > 0  # such as 2+, 2 and 2-
    return [""] if has_negatives and not (are_codes or are_grades) else []


@functools.cache
def rewrites(unit: str) -> tuple[tuple[str, str], ...]:
    """Returns the patterns and replacements that leave the bare number. A cell in another unit stays unreadable."""
    negatives = ((r"^\(([\d.,].*)\)$", r"-\1"), (r"^([\d.,].*)-$", r"-\1"))
    if not unit:
        return negatives
    if unit == PERCENT:
        # Among percentages, 15 could mean 0.15 as well, so it is made unreadable. A program's 1.5e-1 is clear.
        without_sign = (r"^[^%eE]*[1-9][^%eE]*$", "?")
        sign_as_exponent = (rf"([-)]?){_SPACE}*%([-)]?)$", r"e-2\1\2")
        return (without_sign, sign_as_exponent, *negatives)
    symbol = "".join(rf"\x{{{ord(letter):x}}}" for letter in unit)
    dash_as_zero = (rf"^(?:{symbol}{_SPACE}*-|-{_SPACE}+{symbol})$", "0")  # as Excel's accounting format shows it
    unit_before = (rf"^({_SIGN}){symbol}{_SPACE}*", r"\1")
    unit_after = (rf"{_SPACE}*{symbol}([-)]?)$", r"\1")
    return (dash_as_zero, unit_before, unit_after, *negatives)


def without_unit(text: pa.Array, unit: str | None) -> pa.Array:
    """Strips the unit from each number, and gives the negative ones a minus. With None, nothing changes."""
    if unit is None:
        return text
    for pattern, replacement in rewrites(unit):
        text = pc.replace_substring_regex(text, pattern, replacement)
    return text
