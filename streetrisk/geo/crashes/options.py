"""The options of a crash file import, shared by the HTTP route, the command and the reader."""

from typing import Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streetrisk.errors import InvalidInputError

# The crashes that a file contains, in a fit's order of preference.
CrashSubset = Literal["all", "sample", "severe", "fatal"]

_RULE_SYNTAX = "A rule is `COLUMN=VALUE`, `COLUMN>NUMBER`, `COLUMN>=NUMBER`, `all` or `none`; a row may match any rule."


class CrashOptions(BaseModel):
    """How to read a crash file. The field names are public, and queued jobs store them."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    crs: str | None = Field(
        default=None, description="The CRS of the coordinates, such as EPSG:27700. Overrides the file's CRS."
    )
    layer: str | None = Field(default=None, description="The layer or sheet to read, if the file has several.")
    x: str | None = Field(default=None, description="The column of longitudes or eastings.")
    y: str | None = Field(default=None, description="The column of latitudes or northings.")
    id: str | None = Field(
        default=None, description="The column that identifies a crash, or `none` if each row is a separate crash."
    )
    date: str | None = Field(default=None, description="The column of dates or years.")
    date_format: str | None = Field(default=None, description="The strptime format of the dates, such as %d/%m/%Y.")
    pedestrian: list[str] = Field(default=[], description=f"Rules that select pedestrian crashes. {_RULE_SYNTAX}")
    fatal: list[str] = Field(default=[], description=f"Rules that select fatal crashes. {_RULE_SYNTAX}")
    serious: list[str] = Field(default=[], description=f"Rules that select serious crashes. {_RULE_SYNTAX}")
    sample: float | None = Field(
        default=None, gt=0, le=1, description="The fraction of all crashes that the file contains, such as 0.05 for 5%."
    )
    only: Literal["severe", "fatal"] | None = Field(
        default=None, description="Declares that the file contains only severe (fatal or serious) or fatal crashes."
    )
    period: str | None = Field(
        default=None,
        description="The period that the file covers, such as 2012-2014 or 2019-01-01..2021-06-30. "
        "By default, it is inferred from the dates.",
    )
    part: bool = Field(
        default=False, description="Declares that the file complements other files of the same period and districts."
    )
    encoding: str | None = Field(
        default=None, description="The encoding of a text file that is not Unicode or Windows-1252, such as cp1251."
    )

    @classmethod
    def from_values(cls, **values: Any) -> Self:
        """Validate `values` as the constructor does, but raise `InvalidInputError` for the first invalid one."""
        try:
            return cls(**values)
        except ValidationError as error:
            detail = error.errors()[0]
            name = str(detail["loc"][0])
            message = f"Invalid `{name}` ({detail['input']!r}): {detail['msg']}."
            if field := cls.model_fields.get(name):
                message += f" {field.description}"
            raise InvalidInputError(message, code="invalid_option", parameters=[name]) from error
