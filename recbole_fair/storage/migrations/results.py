"""Migration of result.json and comparison.json."""

from typing import Any


def migrate_result(stored: dict[str, Any]) -> dict[str, Any]:
    """Return `stored` with the keys that its format lacks. `format_version` is not changed."""
    version, result = stored["format_version"], dict(stored)
    if version == 1:
        result = {"title": _build_format_1_title(stored), "verdicts": []} | result
    if version <= 3:
        result["verdicts"] = [
            {"severity": "large"} | verdict if verdict["status"] == "found" else verdict
            for verdict in result["verdicts"]
        ]
    if version <= 3 and (search := result.get("strength")):
        # These formats stored no reason, and stored the probe under the quick probe's name.
        fairness_key = search["fairness_key"].replace("quick_probe", "probe")
        result["strength"] = {"stopped_by": ""} | search | {"fairness_key": fairness_key}
    if version <= 5 and "outcomes" in result:
        result["outcomes"] = [
            {"statistic": outcome["figure"], "summary": outcome["text"]} | outcome
            for outcome in result["outcomes"]
        ]
    return result


def migrate_comparison(stored: dict[str, Any]) -> dict[str, Any]:
    """Return the contents of comparison.json, `stored`, with the keys that format 1 lacks."""
    return {"attributes": [], "caveats": [], "trade_off": None} | stored


def _build_format_1_title(stored: dict[str, Any]) -> str:
    """Return the title of a run. An audit of format 1 has no model, but has its own title."""
    if "title" in stored:
        return stored["title"]
    name = " on ".join(dict.fromkeys([stored["model"], stored["base_model"]]))
    return f"{name}, {stored['dataset']}, {stored['task']} task, seed {stored['seed']}"
