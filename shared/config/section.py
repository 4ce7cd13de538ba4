"""What every table of the config has in common."""

from pydantic import BaseModel, ConfigDict


class Section(BaseModel):
    """A table of the config: an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, hide_input_in_errors=True)
