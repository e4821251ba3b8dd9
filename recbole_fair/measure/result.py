"""The result of a run or an audit. Its serialized form is result.json."""

import math
from collections.abc import Mapping
from typing import Annotated, Any, Self, TypedDict

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    InstanceOf,
    PlainSerializer,
    PlainValidator,
    SerializerFunctionWrapHandler,
    ValidationInfo,
    model_serializer,
    with_config,
)
from pydantic_core import from_json, to_json

from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.io.provenance import Provenance
from recbole_fair.measure.arm_table import ArmTable
from recbole_fair.measure.assessment import GroupSizes
from recbole_fair.measure.figures import MetricKey, MetricValues
from recbole_fair.measure.measurement import Exposure, Favoured, GroupTable, Measurement, TargetUsed
from recbole_fair.measure.outcomes import Outcome
from recbole_fair.measure.verdicts import Verdict
from recbole_fair.metrics.comparison import Estimate

# In JSON a metric key is a string and NaN is null. The validators below convert both back. Their
# context holds the attribute names, which `Key.parse` needs because a name may contain a slash.


def _parse_key(text: str, info: ValidationInfo) -> MetricKey:
    return MetricKey.parse(text, info.context or ())[0]


def _parse_metrics(value: Any, info: ValidationInfo) -> MetricValues:
    return (
        value
        if isinstance(value, MetricValues)
        else MetricValues.from_flat(value, info.context or ())
    )


def _parse_float(value: float | None) -> float:
    return math.nan if value is None else value


def _parse_estimate(value: Mapping[str, float | None] | list[float | None]) -> Estimate:
    bounds = [value[name] for name in Estimate._fields] if isinstance(value, Mapping) else value
    return Estimate(*map(_parse_float, bounds))


def _parse_group_table(value: dict[str, Any]) -> GroupTable:
    groups = {name: _parse_estimate(estimate) for name, estimate in value["groups"].items()}
    return GroupTable(groups, _parse_estimate(value["gap"]))


def _parse_verdict(value: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    size = _parse_float(value["size"])
    return value | {"figure": _parse_key(value["figure"], info), "size": size}


def _serialize_verdict(verdict: Verdict) -> dict[str, Any]:
    fields = vars(verdict) | {"figure": str(verdict.figure), "attribute": verdict.figure.attribute}
    return fields | ({"severity": verdict.severity} if verdict.severity else {})


def _parse_outcome(value: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
    worst_group = value["worst_group"]
    return value | {
        "figure": _parse_key(value["figure"], info),
        "statistic": _parse_key(value["statistic"], info),
        "removed": _parse_estimate(value["removed"]),
        "accuracy_loss": _parse_float(value["accuracy_loss"]),
        "worst_group": worst_group and (worst_group["name"], _parse_float(worst_group["loss"])),
    }


def _serialize_outcome(outcome: Outcome) -> dict[str, Any]:
    worst_group = outcome.worst_group
    return vars(outcome) | {
        "figure": str(outcome.figure),
        "attribute": outcome.figure.attribute,
        "statistic": str(outcome.statistic),
        "removed": outcome.removed._asdict(),
        "worst_group": worst_group and {"name": worst_group[0], "loss": worst_group[1]},
    }


def _is_empty(value: Any) -> bool:
    return not value


_Key = Annotated[MetricKey, PlainValidator(_parse_key), PlainSerializer(str, return_type=str)]
_Metrics = Annotated[
    MetricValues, PlainValidator(_parse_metrics), PlainSerializer(MetricValues.flat)
]
_OptionalMetrics = Annotated[_Metrics, Field(exclude_if=_is_empty)]
_Change = Annotated[Estimate, PlainValidator(_parse_estimate), PlainSerializer(Estimate._asdict)]
_Verdict = Annotated[Verdict, BeforeValidator(_parse_verdict), PlainSerializer(_serialize_verdict)]
_Outcome = Annotated[Outcome, BeforeValidator(_parse_outcome), PlainSerializer(_serialize_outcome)]
_GroupTables = dict[str, dict[_Key, Annotated[GroupTable, BeforeValidator(_parse_group_table)]]]


class _Model(BaseModel):
    model_config = ConfigDict(frozen=True, serialize_by_alias=True, defer_build=True)


class _TestFields(_Model):
    """The fields of `Result.test` that result.json stores, with their keys as aliases."""

    verdicts: list[_Verdict]
    figures: _Metrics = Field(alias="test")
    by_group: _GroupTables
    notes: list[str]
    favoured: dict[str, list[Favoured]] = {}
    exposure: dict[str, dict[str, Exposure]] = {}
    exposure_targets: dict[str, TargetUsed] = {}
    arms: ArmTable | None = Field(default=None, exclude_if=_is_empty)


class _BaseModelFields(_Model):
    """The same for `Result.before`."""

    verdicts: list[_Verdict] = Field([], alias="verdicts_before")
    figures: _Metrics = Field(alias="before")
    by_group: _GroupTables = Field(alias="by_group_before")


@with_config(extra="allow")
class Details(TypedDict, total=False):
    """How a result was produced. Each command sets the keys that apply to it."""

    provenance: Provenance
    model: str
    base_model: str
    dataset: str
    seed: int
    versions: dict[str, str]
    data_fingerprint: str
    rows: dict[str, int]
    score_link: dict[str, Any] | None
    hidden_users: int
    served_attributes: Mapping[str, str]
    shifts: dict[str, Any]
    valid_fair_metric: str | None
    targeted_figures: list[str]
    best_epoch: dict[str, int]
    strength: dict[str, Any] | None
    seconds: dict[str, float]
    metric_decimal_place: int
    diagnostics: dict[str, Any]


class Result(_Model):
    """What a command measured. `report.result_builder` creates it, and `copy.replace` amends it.

    Attributes:
        test: The measurement on test data.
        before: The base model's measurement, for a method.
        valid: The metrics on validation data.
        baseline: The accuracy of a baseline predictor.
        shrunk: The base model's raw CGF, with its scores scaled to this model's standard deviation.
        previous: The metrics of an earlier result.
        outcomes: For a method: whether the disparity was removed, for each attribute.
        audit_verdicts: For `rerank`: the verdicts that `audit` gives for its lists.
        changes: For a method: each change in the main table, with a paired interval.
        worsened: The findings that are significantly larger than the base model's.
        other_changes: The elements of `findings` about changes in metrics that have no outcome.
        requested_metrics: The metrics that the user specified. The main table shows all of them.
        understood: Messages on how the input tables were parsed.
    """

    format_version: int = FORMAT_VERSION
    details: Details = {}
    title: str
    task: str | None
    outcomes: list[_Outcome] = Field(default=[], exclude_if=_is_empty)
    groups: dict[str, GroupSizes]
    test: InstanceOf[Measurement] = Field(exclude=True)
    before: InstanceOf[Measurement] | None = Field(default=None, exclude=True)
    audit_verdicts: list[_Verdict] = Field(default=[], exclude_if=_is_empty)
    changes: dict[_Key, _Change] = {}
    worsened: list[_Key] = []
    valid: _OptionalMetrics = Field(default_factory=MetricValues)
    baseline: _OptionalMetrics = Field(default_factory=MetricValues)
    shrunk: _OptionalMetrics = Field(default_factory=MetricValues)
    previous: _OptionalMetrics = Field(default_factory=MetricValues)
    findings: list[str] = []
    other_changes: list[str] = []
    requested_metrics: list[str] = []
    understood: list[str] = []
    not_measured: list[str] = []

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        """Return the result that `stored`, a parsed result.json of the current format, holds."""
        attributes = [*stored["groups"], *stored.get("exposure", {})]
        fields = {name: value for name, value in stored.items() if name in cls.model_fields}
        schemas: dict[str, type[BaseModel]] = {"test": _TestFields, "before": _BaseModelFields}
        for name, schema in schemas.items():
            if name in stored:
                fields[name] = Measurement(
                    **dict(schema.model_validate(stored, context=attributes))
                )
        details = {name: stored[name] for name in Details.__optional_keys__ & stored.keys()}
        return cls.model_validate(fields | {"details": details}, context=attributes)

    def to_json(self) -> dict[str, Any]:
        """Return the contents of result.json, in which NaN is None."""
        return from_json(to_json(self.model_dump(), inf_nan_mode="null"))

    @property
    def attributes(self) -> list[str]:
        """The names of the user attributes and of the item attributes."""
        return [*self.groups, *self.test.exposure]

    @property
    def exposure(self) -> dict[str, dict[str, Exposure]]:
        """The exposure of the item groups that have their own metrics (see `MOST_GROUPS`)."""
        kept = {(key.attribute, key.part) for key in self.test.figures if key.name == "exposure"}
        return {
            attribute: {
                name: shares for name, shares in groups.items() if (attribute, name) in kept
            }
            for attribute, groups in self.test.exposure.items()
        }

    @model_serializer(mode="wrap")
    def _flatten_fields(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Move the fields of `details`, `test` and `before` to the top level."""
        stored = serialize(self)
        test_fields: dict[str, Any] = vars(self.test) | {"exposure": self.exposure}
        stored |= _TestFields.model_construct(**test_fields).model_dump()
        if self.before:
            stored |= _BaseModelFields.model_construct(**vars(self.before)).model_dump()
        else:
            del stored["changes"], stored["worsened"]
        return {"format_version": self.format_version, **stored.pop("details"), **stored}
