"""What an approver reads: the gate, a later audit beside the approved result, and the export."""

import hashlib
import json
from pathlib import Path

import pandas as pd
import pytest
from planted_ranker import CANDIDATES, GENDER, TAIL, generate_requests

import recbole_fair


def test_the_gate_agrees_with_an_audit_of_the_lists(approved):
    directory, result = approved
    lists = directory / "lists.parquet"
    audit = recbole_fair.audit(
        recommendations=lists, **GENDER, **TAIL, fail_if="found", output_dir="a"
    )
    assert [outcome["status"] for outcome in result["outcomes"]] == ["fixed", "fixed"]
    assert result["tripped"] == audit["tripped"] != []
    stored, audited = (
        {verdict["figure"]: (verdict["status"], verdict["p"]) for verdict in verdicts}
        for verdicts in (result["audit_verdicts"], audit["verdicts"])
    )
    assert stored == audited


@pytest.mark.parametrize("is_served", [True, False])
def test_a_later_audit_is_compared_with_the_approved_result(approved, is_served):
    candidates, users = generate_requests(1001)
    lists = recbole_fair.apply(approved[0], candidates=candidates)["lists"]
    source = {"recommendations": lists} if is_served else {"candidates": candidates}
    options = GENDER | TAIL | {"users": users, "previous": approved[0], "output_dir": "later"}
    findings = " ".join(recbole_fair.audit(**source, **options)["findings"])
    assert "measured" not in findings and "Not comparable" not in findings
    assert ("Newly found: Exposure shortfall@10" in findings) != is_served


def test_the_export_records_its_origin_and_its_use_of_the_attribute(approved):
    directory, result = approved
    manifest = json.loads((directory / "export/reranker.json").read_text())
    digest = hashlib.sha256((directory.parent / "candidates.parquet").read_bytes()).hexdigest()
    assert manifest["provenance"] == result["provenance"]
    assert manifest["provenance"]["inputs"]["candidates"] == digest
    assert manifest["attributes"] == result["served_attributes"] == {"gender": "inferred"}
    assert "Serving infers each user" in (directory / "report.html").read_text()
    result = recbole_fair.rerank(CANDIDATES, **GENDER, use_known_groups=True, output_dir="known")
    manifest = json.loads(Path("known/export/reranker.json").read_text())
    assert manifest["attributes"] == {"gender": "known"}
    assert "Serving uses each user's known gender" in " ".join(result["findings"])


def test_apply_records_its_inputs_and_statistics(approved):
    path = approved[0].parent / "candidates.parquet"
    served = recbole_fair.apply(approved[0], candidates=path, output_dir="served")
    stored = json.loads(Path("served/applied.json").read_text())
    assert (
        stored["provenance"]["inputs"]["candidates"]
        == approved[1]["provenance"]["inputs"]["candidates"]
    )
    checksums = (approved[0] / "export/checksums.json").read_bytes()
    assert stored["provenance"]["inputs"]["export"] == hashlib.sha256(checksums).hexdigest()
    assert stored["statistics"]["exposure"] == served["statistics"]["exposure"]


@pytest.mark.parametrize("is_hurt", [True, False])
def test_the_outcome_says_whether_the_gap_in_accuracy_widened(is_hurt):
    """Men's relevant item is their first. Women's is their 10th, or one that is never listed."""
    ranks = CANDIDATES.index % 60
    is_female = CANDIDATES["user_id"].map(GENDER["users"]["gender"]) == "F"
    women = (ranks == 9) if is_hurt else (ranks == 30)
    test_rows = pd.concat([CANDIDATES[is_female & women], CANDIDATES[~is_female & (ranks == 0)]])
    items = TAIL | {"min_exposure": None, "min_per_list": {"tier": {"tail": 1}}, "balance": "items"}
    result = recbole_fair.rerank(
        CANDIDATES, **GENDER, **items, test_interactions=test_rows.iloc[:, :2], output_dir="out"
    )
    (outcome,) = result["outcomes"]
    assert outcome["accuracy_gap_widened"] == is_hurt
    assert "The gap in NDCG@10 between 'F' and 'M'" in outcome["text"]
