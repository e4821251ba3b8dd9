"""LEACE, on a base model's user vectors."""

from dataclasses import replace
from typing import Any

from recbole_fair.config.schema import Options, key
from recbole_fair.config.training_keys import FairWeight
from recbole_fair.datasets.dataset import FairDataset
from recbole_fair.measure.figures import MetricKey
from recbole_fair.methods.post_hoc import PostHoc
from recbole_fair.postprocessing.excess import TestedMetric
from recbole_fair.postprocessing.leace import Erasure, ErasureFitter
from recbole_fair.postprocessing.selection_rule import SearchSchedule
from recbole_fair.postprocessing.weight_search import ValidationEvidence, search_weight
from recbole_fair.scoring.model import Scoring
from recbole_fair.scoring.snapshot import Snapshot
from recbole_fair.scoring.validation import Validation

# Tries full erasure first, and searches below that only if it costs too much accuracy.
_LADDER = SearchSchedule(first=1, ratio=2, max_weights=1, max_bisections=8)


class LEACEOptions(Options):
    fair_weight: FairWeight = key(
        "The share of the directions that reveal the groups to erase. auto is 1 if the accuracy "
        "budget allows it.",
        format_3=1,
    )


class LEACE(PostHoc):
    Options = LEACEOptions
    maps = (Erasure,)
    aim = MetricKey("probe", part="logistic")

    def fit(self, valid: FairDataset | None) -> dict[str, Any] | None:
        users, strength = Snapshot(self).tables[0].cpu().numpy(), None
        fix = ErasureFitter(users, list(self.dataset.known_attributes.values()))
        if self.dial is not None:
            strength = self._search(fix, self.validation_on(valid))
            self.choose(strength)
        self.serve(fix.at(self.fair_weight) if self.fair_weight else None)
        return strength

    def _search(self, fix: ErasureFitter, validation: Validation) -> dict[str, Any]:
        """Searches by `fix.leak`. A cross-validated probe would be biased: a signal that is erased
        from all known users together reappears, reversed, in each fold."""

        def collect_evidence(model: Scoring, weight: float) -> ValidationEvidence:
            leak = fix.leak(weight)
            metric = TestedMetric(leak, floor=0, p=float(leak == 0))
            return replace(validation.collect_evidence(model), custom_metric=metric)

        def mitigate(weight: float) -> ValidationEvidence:
            self.serve(fix.at(weight))
            return collect_evidence(self, weight)

        evaluator = validation.create_evaluator(collect_evidence(validation.base, 0))
        record = search_weight(mitigate, evaluator, _LADDER).to_record()
        return record | validation.remarks | {"fairness_key": "linear_leak"}
