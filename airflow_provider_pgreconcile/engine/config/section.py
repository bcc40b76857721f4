from pydantic import BaseModel, ConfigDict, model_validator


class Section(BaseModel):
    """A part of the config. Validation, did-you-mean and the published JSON Schema all come from these classes."""

    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True, hide_input_in_errors=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _omit_unset(cls, settings: object) -> object:
        """A key without a value is as if omitted, unless that would widen or guess what is compared."""
        if not isinstance(settings, dict):
            return settings
        optional = cls.model_fields.keys() - {"key_columns", "columns", "update_columns", "mask"}
        return {key: value for key, value in settings.items() if value is not None or key not in optional}
