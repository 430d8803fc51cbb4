"""JSON Schemas for answers, compiled once and never fetched."""

import json
from decimal import Decimal
from functools import lru_cache

import jsonschema_rs


@lru_cache(maxsize=256)
def validator(schema: bytes) -> jsonschema_rs.Validator:
    """Raises jsonschema_rs.ValidationError, a ValueError, for a bad schema."""
    return jsonschema_rs.validator_for(json.loads(schema, parse_float=Decimal), offline=True, validate_formats=True)


def describe(error: ValueError) -> str:
    if not isinstance(error, jsonschema_rs.ValidationError):
        return str(error)
    message = error.message if len(error.message) <= 300 else f"{error.message[:150]} … {error.message[-150:]}"
    return f"at /{'/'.join(map(str, error.instance_path))}: {message}"
