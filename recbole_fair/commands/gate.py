"""`fail_if`: conditions on a result, for use as a gate in CI.

A gate must not pass for lack of evidence. So if no condition trips and some could not be evaluated,
it raises an error.
"""

import operator
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from recbole_fair.errors import InputError, suggest
from recbole_fair.measure.figures import MetricKey

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_REFERENCES = {
    "before": "a fairness method's run, which has a base model",
    "previous": "--previous=DIRECTORY",
    "baseline": "an accuracy metric",
}
_REFERENCE = "|".join(_REFERENCES)
# The severities that each condition name matches.
_SEVERITIES = {
    "found": ("small", "moderate", "large"),
    "moderate": ("moderate", "large"),
    "large": ("large",),
}
_NOT_FIXED = "not_fixed"
# A key may hold commas, as the bin [25, 35) does, so a condition ends only after its limit.
_CONDITION = re.compile(
    rf"""[\s'"]*(?:(?P<word>{"|".join(_SEVERITIES)}|{_NOT_FIXED})
    |(?P<key>.+?)\s*(?P<sign>>=|<=|>|<)\s*(?:(?P<limit>{_NUMBER})
    |(?:(?P<factor>{_NUMBER})\s*\*\s*)?(?P<reference>{_REFERENCE})))[\s'"]*(?:[,;]|$)""",
    re.VERBOSE | re.IGNORECASE,
)
_COMPARISONS = {">": operator.gt, "<": operator.lt, ">=": operator.ge, "<=": operator.le}

StoredResult = Mapping[str, Any]


@dataclass(frozen=True)
class _ThresholdCondition:
    """Holds if the metric `key` compares by `sign` with `number`.

    If `reference` names a part of the result, the threshold is `number` times that part's metric.
    """

    key: str
    sign: str
    number: float
    reference: str | None

    def evaluate(self, result: StoredResult) -> list[str]:
        _check_item_group_is_kept(self.key, result)
        key, value = _get_metric(self.key, result["test"], "measured")
        limit, limit_description = self.number, ""
        if self.reference:
            if self.reference not in result:
                raise _create_reference_error(self.reference)
            reference_value = _get_metric(
                key, result[self.reference], f"measured for {self.reference}"
            )[1]
            limit, limit_description = (
                self.number * reference_value,
                f" ({self.number:g} times {self.reference})",
            )
        if _COMPARISONS[self.sign](value, limit):
            return [f"{key} is {value:.4g}, which is {self.sign} {limit:.4g}{limit_description}."]
        if _is_constant(result):
            return ["The model is constant, so no limit on a gap could have caught it."]
        _check_sample_size(key, result)
        return []


@dataclass(frozen=True)
class _SeverityCondition:
    """Holds if a finding has one of the severities of `name`."""

    name: str

    def evaluate(self, result: StoredResult) -> list[str]:
        # `rerank` measures its outcomes on hidden users, and stores an audit of all its lists too.
        result = {**result, "verdicts": result.get("audit_verdicts") or result["verdicts"]}
        verdicts = result["verdicts"]
        findings = [verdict for verdict in verdicts if verdict["status"] == "found"]
        severe_verdicts = [
            verdict for verdict in findings if verdict["severity"] in _SEVERITIES[self.name]
        ]
        if severe_verdicts:
            return [f"{self.name}: {verdict['figure']}." for verdict in severe_verdicts]
        required_attributes = [(name, False) for name in result["groups"]]
        required_attributes += [(name, True) for name in result.get("exposure_targets", {})]
        if not required_attributes:
            raise InputError(f"fail_if={self.name} has no verdict to check. Nothing was tested.")
        for attribute, is_item_attribute in required_attributes:
            attribute_verdicts = _select_verdicts(attribute, result, is_item_attribute)
            too_few_message = next(
                (
                    verdict["text"]
                    for verdict in attribute_verdicts
                    if verdict["status"] == "too_few_users"
                ),
                None,
            )
            if too_few_message or not attribute_verdicts:
                raise InputError(
                    f"fail_if={self.name} has no verdict to check for {attribute}. "
                    f"{too_few_message or 'Nothing was tested.'}"
                )
            _check_no_group_is_missing(self.name, attribute_verdicts)
        return []


@dataclass(frozen=True)
class _NotFixedCondition:
    """Holds if a method has left a disparity."""

    def evaluate(self, result: StoredResult) -> list[str]:
        if not result.get("outcomes"):
            raise _create_outcome_error()
        failed = [
            outcome
            for outcome in result["outcomes"]
            if outcome["status"] not in ("fixed", "nothing_to_fix")
        ]
        if not failed and _is_constant(result):
            return ["The model is constant, so it has no gap to mitigate, and is of no use."]
        if not failed:
            # An outcome may be about one part of its verdict's metric, such as one classifier.
            target_keys = {
                replace(_parse_key(outcome["figure"], result), part=None)
                for outcome in result["outcomes"]
            }
            attribute_verdicts = [
                verdict
                for verdict in result["verdicts"]
                if _parse_key(verdict["figure"], result) in target_keys
            ]
            _check_no_group_is_missing(_NOT_FIXED, attribute_verdicts)
        return [f"{_NOT_FIXED}: {outcome['figure']} is {outcome['status']}." for outcome in failed]


def _is_constant(result: StoredResult) -> bool:
    return any(
        verdict["status"] == "found" and verdict["attribute"] is None
        for verdict in result["verdicts"]
    )


class Gate:
    """The `conditions` of `fail_if`, separated by commas or in a list. Any that holds trips it."""

    def __init__(self, conditions: Any) -> None:
        self.conditions: list[_ThresholdCondition | _SeverityCondition | _NotFixedCondition] = []
        if isinstance(conditions, str):
            conditions = [re.sub(r"^\s*\[(.*)\]\s*$", r"\1", conditions)]
        for text in conditions if isinstance(conditions, list | tuple) else []:
            self._parse_conditions(str(text))
        if conditions is not None and not self.conditions:
            raise _create_syntax_error(str(conditions))

    @property
    def reads_verdicts(self) -> bool:
        return any(isinstance(condition, _SeverityCondition) for condition in self.conditions)

    def check_references(self, has_base: bool, has_previous: bool) -> None:
        """Raise `InputError` for a condition on a base model or previous result that is absent."""
        available = {"before": has_base, "previous": has_previous, "baseline": True, None: True}
        for condition in self.conditions:
            if isinstance(condition, _NotFixedCondition) and not has_base:
                raise _create_outcome_error()
            if isinstance(condition, _ThresholdCondition) and not available[condition.reference]:
                raise _create_reference_error(str(condition.reference))

    def evaluate(self, result: StoredResult) -> dict[str, Any]:
        """Return `result`, with a message under `tripped` for each condition that holds."""
        if not self.conditions:
            return dict(result)
        tripped, errors = [], []
        for condition in self.conditions:
            try:
                tripped += condition.evaluate(result)
            except InputError as error:
                errors.append(error)
        if errors and not tripped:
            raise errors[0]
        return {**result, "tripped": [*dict.fromkeys(tripped), *map(str, errors)]}

    def _parse_conditions(self, text: str) -> None:
        position = 0
        while text[position:].strip():
            match = _CONDITION.match(text, position)
            # A key with a comparison and a comma in it contains an invalid condition.
            if not match or re.search(r"[<>].*[,;]", match["key"] or ""):
                raise _create_syntax_error(text[position:].strip())
            position = match.end()
            if word := (match["word"] or "").lower():
                self.conditions.append(
                    _NotFixedCondition() if word == _NOT_FIXED else _SeverityCondition(word)
                )
            else:
                number = float(match["limit"] or match["factor"] or 1)
                reference = match["reference"] and match["reference"].lower()
                self.conditions.append(
                    _ThresholdCondition(match["key"], match["sign"], number, reference)
                )


def _parse_key(text: str, result: StoredResult) -> MetricKey:
    return MetricKey.parse(text, [*result["groups"], *result.get("exposure", {})])[0]


def _select_verdicts(
    attribute: str | None, result: StoredResult, is_item_attribute: bool
) -> list[StoredResult]:
    attribute_verdicts = [
        verdict for verdict in result["verdicts"] if verdict["attribute"] == attribute
    ]
    return [
        verdict
        for verdict in attribute_verdicts
        if _parse_key(verdict["figure"], result).is_about_items == is_item_attribute
    ]


def _check_sample_size(text: str, result: StoredResult) -> None:
    """Raise `InputError` if the metric with the key `text` was measured on too few users."""
    # These need NumPy, and a mistyped condition is rejected before that is imported.
    from recbole_fair.measure.declared.exposure import ItemExposure
    from recbole_fair.metrics.permutation import MIN_TESTED_USERS

    key = _parse_key(text, result)
    if key.name in ItemExposure.labels():
        for verdict in _select_verdicts(key.attribute, result, is_item_attribute=True):
            # A verdict with no p-value had under five users.
            if verdict["status"] == "too_few_users" and (
                key.is_about_items or verdict["p"] is None
            ):
                raise InputError(f"fail_if cannot evaluate {text}. {verdict['text']}")
        return
    if key.attribute not in result["groups"]:
        return
    sizes = result["groups"][key.attribute]["sizes"]
    name = key.part if key.part in sizes else sorted(sizes, key=sizes.get)[-2:][0]
    attribute_verdicts = _select_verdicts(key.attribute, result, is_item_attribute=False)
    key_verdicts = [
        verdict for verdict in attribute_verdicts if _parse_key(verdict["figure"], result) == key
    ]
    if sizes[name] < MIN_TESTED_USERS:
        raise InputError(
            f"fail_if cannot evaluate {text}: the group '{name}' has only {sizes[name]} users."
        )
    if too_few_message := next(
        (verdict["text"] for verdict in key_verdicts if verdict["status"] == "too_few_users"), None
    ):
        raise InputError(f"fail_if cannot evaluate {text}. {too_few_message}")
    if key.part not in sizes:
        _check_no_group_is_missing(text, key_verdicts or attribute_verdicts)


def _check_item_group_is_kept(text: str, result: StoredResult) -> None:
    key = _parse_key(text, result)
    targets = result.get("exposure_targets", {}).get(key.attribute)
    if not (targets and key.part and key.name.lower().endswith("exposure")):
        return
    kept = {name.casefold() for name in result["exposure"][key.attribute]}
    if len(kept) < targets["n_groups"] and key.part.casefold() not in kept:
        raise InputError(
            f"fail_if names '{text}', but only {len(kept)} of the {targets['n_groups']:,} groups "
            f"of {key.attribute} have metrics of their own. Give '{key.part}' its minimum share in "
            "min_exposure, and use fail_if=found."
        )


def _check_no_group_is_missing(condition: str, verdicts: list[StoredResult]) -> None:
    for verdict in verdicts:
        if missing := verdict.get("missing_groups"):
            raise InputError(
                f"fail_if cannot evaluate {condition}: {verdict['figure']} was measured for too "
                f"few users of the group '{missing[0]}'. Give that group's data too, or take its "
                "users out of the user table."
            )


def _get_metric(key: str, metrics: Mapping[str, float | None], measured: str) -> tuple[str, float]:
    """Return the stored key and value of `key` in `metrics`.

    Case is ignored if only one key then matches. `measured` completes the error message.
    """
    matches = (
        [key] if key in metrics else [name for name in metrics if name.casefold() == key.casefold()]
    )
    if len(matches) > 1:
        raise InputError(
            f"fail_if names '{key}', which could be {' or '.join(matches)}. Choose one."
        )
    if not matches or (value := metrics[matches[0]]) is None:
        defined = [name for name, number in metrics.items() if number is not None]
        raise InputError(
            f"fail_if names '{key}', which was not {measured}. {suggest(key, defined)}"
        )
    return matches[0], value


def _create_syntax_error(text: str) -> InputError:
    return InputError(
        f"fail_if cannot read '{text}'. Write it as found, moderate, large, not_fixed, "
        '"probe/gender>0.6" or "ndcg@10<0.98*before".'
    )


def _create_reference_error(reference: str) -> InputError:
    return InputError(f"fail_if compares with {reference}, which needs {_REFERENCES[reference]}.")


def _create_outcome_error() -> InputError:
    return InputError(f"fail_if={_NOT_FIXED} needs {_REFERENCES['before']}.")
