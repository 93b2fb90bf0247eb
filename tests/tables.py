"""Draws tables of typed values, and writes them in any dialect without the code under test."""

import datetime
import re
from dataclasses import dataclass

from hypothesis import strategies as st

VALUES = {
    "count": st.integers(-5, 40) | st.integers(1000, 9999) | st.integers(10**6, 10**7),
    "price": st.integers(-4000, 40_000).map(lambda n: n / 8) | st.sampled_from([1.125, 2.375, 10.625]),
    "shop": st.sampled_from(["north", "south", "São Paulo", "a;b", "x, y", 'the "Süd"', "Zürich"]),
    "day": st.dates(datetime.date(1999, 1, 1), datetime.date(2030, 1, 1)),
    "paid": st.booleans(),
}


@st.composite
def tables(draw, least=2, most=6, gaps=True):
    """Rows as dicts. The first is whole, and its price has a fraction, so that every column has its type."""
    names = draw(st.lists(st.sampled_from(sorted(VALUES)), min_size=2, unique=True))
    fractions = VALUES["price"].map(lambda price: price if price % 1 else price + 0.5)
    whole = {name: fractions if name == "price" else VALUES[name] for name in names}
    rest = {name: st.none() | VALUES[name] | VALUES[name] if gaps else VALUES[name] for name in names}
    rows = [draw(st.fixed_dictionaries(whole))]
    rows += draw(st.lists(st.fixed_dictionaries(rest), min_size=least - 1, max_size=most - 1))
    return [{"id": number, **{name: row[name] for name in names}} for number, row in enumerate(rows, 1)]


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    decimal: str
    thousands: bool
    padded: bool
    quote_all: bool
    dates: str
    encoding: str
    line_end: str
    title: bool

    def text(self, value, null=""):
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, int | float):
            marks = str.maketrans({".": self.decimal, ",": ".,".replace(self.decimal, "")})
            return format(value, "," if self.thousands else "").translate(marks)
        return null if value is None else value.strftime(self.dates) if isinstance(value, datetime.date) else value

    def write(self, path, rows, null=""):
        def line(cells):
            special = f'[{self.delimiter}"]'
            quoted = ('"' + c.replace('"', '""') + '"' if self.quote_all or re.search(special, c) else c for c in cells)
            return (self.delimiter + " " * self.padded).join(quoted)

        lines = ["Orders"] * self.title + [line(rows[0])]
        lines += [line(self.text(value, null) for value in row.values()) for row in rows]
        path.parent.mkdir(exist_ok=True)
        path.write_bytes("".join(line + self.line_end for line in lines).encode(self.encoding))
        return path


dialects = st.builds(
    Dialect,
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.sampled_from(["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%d %b %Y"]),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)


def held(value):
    """A value as a column holds it."""
    if isinstance(value, datetime.date):
        return (value - datetime.date(1970, 1, 1)).days * 86400
    return value.encode() if isinstance(value, str) else int(value) if isinstance(value, bool) else value
