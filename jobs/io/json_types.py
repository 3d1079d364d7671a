"""Conversion of results to values that JSON can represent."""

from typing import TypeVar

import msgspec

Value = TypeVar("Value")


def convert_to_json_types(value: Value) -> Value:
    """Convert enums and NumPy scalars to built-in types, and NaN to None."""
    return msgspec.json.decode(msgspec.json.encode(value, enc_hook=lambda scalar: scalar.item()))
