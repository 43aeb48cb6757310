"""Inference parameters: the values, other than the fitted ones, that a model's outputs depend on."""

from collections.abc import Mapping
from typing import Any, Self

from cosim.errors import CosimError
from cosim.schema import Schema

INFERENCE_KEY = "inference"


class StoredSchema(Schema):
    """Defaults apply to a model in training. A stored table must have every field."""

    @classmethod
    def parse_stored(cls, table: Any, source: str) -> Self:
        parsed = cls.parse(table, source)
        if missing_fields := parsed.find_unset_fields():
            raise CosimError(f"{source} lacks {', '.join(missing_fields)}.")
        return parsed

    def find_unset_fields(self) -> list[str]:
        """The dotted names of the fields that took their defaults."""
        names = []
        for name, value in self:
            if name not in self.model_fields_set:
                names.append(name)
            elif isinstance(value, StoredSchema):
                names += [f"{name}.{nested_name}" for nested_name in value.find_unset_fields()]
        return names


class InferenceParameters(StoredSchema):
    """Each model extends this. Its file stores the values, so a changed default affects no saved model."""

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """The defaults for a model that has never been saved; `load` rejects a file without the table."""
        if INFERENCE_KEY not in settings:
            return cls()
        return cls.parse_stored(settings[INFERENCE_KEY], f"the model's setting {INFERENCE_KEY}")
