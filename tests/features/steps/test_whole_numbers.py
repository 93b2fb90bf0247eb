"""Text as int64, at the ends of its range."""

from decimal import Decimal

import tensorflow as tf

from tftflow.features.steps.numbers import parse_numbers
from tftflow.graph.values import Values


def test_every_digit_counts_and_what_does_not_fit_is_missing():
    sizes = [0, 7, 10, 2**53 + 1, *range(2**63 - 12, 2**63 + 13), 2**63 + 1024, 10**19 - 1, 2**64 + 5]
    texts = [f"{sign}{size}{end}" for size in sizes for sign in ("", "-", "+00") for end in ("", ".9", "0e-1")]
    texts += ["9.223372036854775807e18", "-9.223372036854775808E+18", ".5e1", "1e18", "1e19", "1e-400"]
    parsed = parse_numbers(Values(tf.constant(texts)), whole=True)
    for text, value, is_present in zip(texts, parsed.values.numpy().tolist(), parsed.mask.numpy(), strict=True):
        expected = int(Decimal(text))
        assert (value if is_present else None) == (expected if -(2**63) <= expected < 2**63 else None), text
