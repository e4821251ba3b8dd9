"""Probes: how well newly trained classifiers predict a user's group from vectors or lists."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import ndtri

from recbole_fair.config.measuring_keys import MeasuringOptions
from recbole_fair.measure.advice import Remedy
from recbole_fair.measure.evidence import Evidence, UserVectors
from recbole_fair.measure.figures import MetricKey
from recbole_fair.measure.measurement import Measurement
from recbole_fair.measure.metric import TASKS, Context, Metric, Needs, Scope
from recbole_fair.measure.verdicts import Answer, Question
from recbole_fair.measure.wording import format_amounts, join_quoted, join_sentences
from recbole_fair.metrics.floors import compute_nanmean
from recbole_fair.metrics.guesses import Guesses
from recbole_fair.metrics.permutation import MIN_TESTED_USERS
from recbole_fair.metrics.probes import (
    FOLDS,
    WITHIN_HIDDEN,
    ProbeArguments,
    Probed,
    list_features,
    probe_codes,
    quick_probe_and_floor,
)
from recbole_fair.metrics.sampler import sample_of


class Probe(Metric):
    name, label = "Probe", "Probe AUC, user vectors"
    in_plain_words = "what user vectors reveal"
    meaning = "the AUC of the strongest of several classifiers of a user's group; 0.5 is random"
    part_meanings: ClassVar = {
        "logistic": "the AUC of a linear classifier of a user's group; 0.5 is random"
    }
    needs: Needs = ("user_vectors",)
    origin = 0.5
    table_figures = ("probe", "probe_f1", "neighbourhood_probe")
    source: ClassVar[str] = "a user's vector"
    advice = "Guard the vectors like the attribute."
    remedy: ClassVar[Remedy | None] = "vectors"

    @classmethod
    def labels(cls) -> dict[str, str]:
        name, place = cls.figure_name(), cls.label.removeprefix("Probe AUC")
        kinds = {"": "Probe AUC", "_group": "Probe AUC", "_f1": "Probe F1"}
        labels = {f"{name}{ending}": f"{kind}{place}" for ending, kind in kinds.items()}
        return labels | {f"{name}_majority": f"Majority rate{place}"}

    @classmethod
    def is_wanted(cls, options: MeasuringOptions, is_test: bool) -> bool:
        """A probe reads the hidden users' groups, so it may run only on test data."""
        return is_test

    def cutoffs(self) -> list[int | None]:
        return [None]

    def vectors(self) -> UserVectors | None:
        return self.evidence.user_vectors

    def features(self, values: np.ndarray) -> Any:
        return values

    def list_calls(self) -> Iterator[tuple[np.ndarray, Scope, ProbeArguments]]:
        """Yield the sampled users, the scope and the arguments of each call to `probe_codes`."""
        evidence, options = self.evidence, self.options
        if not evidence.attributes or (vectors := self.vectors()) is None:
            return
        sample = sample_of(np.arange(len(vectors.users)), options.probe_users, options.seed)
        users, features = vectors.users[sample], self.features(vectors.values[sample])
        for scope in self.context.scopes():
            if not scope.hidden:
                data = features, scope.codes[users], evidence.hidden[users]
                yield users, scope, (*data, options.seed, len(users), evidence.is_test)

    def measure(self, found: Measurement) -> None:
        for users, scope, arguments in self.list_calls():
            if (vectors := self.vectors()) and len(users) < len(vectors.users):
                counts = f"{len(users):,} of the {len(vectors.users):,}"
                found.note(f"{self.figure_name()} uses a sample of {counts} users.")
            self._record(probe_codes(*arguments), users, scope, found)

    @classmethod
    def resampled_on(
        cls, context: Context, key: MetricKey, weights: np.ndarray
    ) -> np.ndarray | None:
        """Uses the classifiers' stored predictions, so nothing is fitted again."""
        guesses = context.evidence.guesses.get((key.name, str(key.attribute)))
        if guesses is None or key.part is not None:
            return None
        return weights @ guesses.influence(context.find_scope(key).codes)

    def _record(
        self, probed: Probed | None, users: np.ndarray, scope: Scope, found: Measurement
    ) -> None:
        name, figures = self.figure_name(), found.figures
        question = partial(
            Question, scope.key(name), f"{scope.attribute} can be read from {self.source}"
        )
        if probed is None:
            figures.add(scope.key(name), np.nan)
            sizes = np.bincount(scope.codes[users] + 1, minlength=len(scope.names) + 1)[1:]
            found.questions.append(question(sizes, None))
            return
        figures.add(scope.key(name), probed.aucs[probed.strongest], probed.floor)
        figures.add(scope.key(f"{name}_f1"), probed.f1)
        figures.add(scope.key(f"{name}_majority"), probed.majority)
        for classifier, auc in probed.aucs.items():
            figures.add(scope.key(name, part=classifier), auc)
        floors = compute_nanmean(probed.by_group[1:])
        for group, auc, floor in zip(scope.names, probed.by_group[0], floors, strict=False):
            figures.add(scope.key(f"{name}_group", part=group), auc, floor)
        strongest = probed.guesses[probed.strongest].folds
        folds = [(users[probed.users[tested]], chances) for tested, chances in strongest]
        found.guesses[name, scope.attribute] = Guesses(folds)
        if probed.on_hidden:
            found.note("Probes learn from the known users and are tested on the hidden ones.")
        else:
            found.note(f"Few or no users are hidden, so probes use {FOLDS}-fold cross-validation.")
        parts, resamplers = {None: probed.strongest, "logistic": "logistic"}, {}
        for part, classifier in parts.items():
            influence = np.zeros(self.evidence.n_users)
            # Cross-validation folds share their training data, which doubles the variance.
            scale = 1 if probed.on_hidden and classifier != WITHIN_HIDDEN else 2**0.5
            guesses = probed.guesses[classifier]
            influence[users[probed.users]] = scale * guesses.influence(probed.codes)
            resamplers[scope.key(name, part=part)] = partial(np.dot, b=influence)
        best = max(probed.guesses.values(), key=lambda one: one.accuracy(probed.codes))
        is_right = best.mark_correct(probed.codes)
        influence = np.zeros(self.evidence.n_users)
        influence[users[probed.users[best.users]]] = (is_right - is_right.mean()) / len(is_right)
        resamplers[scope.key(f"{name}_f1")] = partial(np.dot, b=influence)
        answer = partial(self._answer, probed, scope)
        found.questions.append(question(probed.sizes, answer, self.advise(), resamplers=resamplers))

    def _answer(self, probed: Probed, scope: Scope, draws: int) -> Answer:
        outcome, auc, floor = probed.test(draws), probed.aucs[probed.strongest], probed.floor
        by_group, member, easiest = probed.by_group[0], "a group", ""
        named = [group for group in np.argsort(-by_group) if outcome.differs[group]]
        shares = auc, floor
        if named and round(auc, 2) <= round(floor, 2):
            # One small group can be readable while the size-weighted AUC is at its null mean.
            member = f"'{scope.labels[named[0]]}'"
            shares = by_group[named[0]], compute_nanmean(probed.by_group[1:])[named[0]]
        elif named and (probed.sizes >= MIN_TESTED_USERS).sum() > 2:
            easiest = (
                f"It can identify {join_quoted([scope.labels[group] for group in named])}, the "
                f"first of them with an AUC of {by_group[named[0]]:.2f}."
            )
        observed, by_chance = format_amounts(*shares)
        text = (
            f"The attribute {scope.attribute} can be read from {self.source}: a classifier "
            f"separates the members of {member} from other users with an AUC of {observed}, "
            f"against a null mean of {by_chance}."
        )
        largest = probed.sizes.max()
        error = (1 / largest + 1 / max(probed.sizes.sum() - largest, 1)) ** 0.5 / 12**0.5
        bound = min(1.0, auc + 2 * error * (1 if probed.on_hidden else 2**0.5))
        nothing = (
            f"Our classifiers could not read {scope.attribute} from {self.source} (AUC {auc:.2f}; "
            f"null mean {floor:.2f}). An AUC of up to {bound:.2f} cannot be ruled out."
        )
        size = 2**0.5 * ndtri(np.clip(auc - floor + 0.5, 0.5, 0.999))
        return Answer(
            outcome.p,
            size,
            join_sentences(text, easiest),
            nothing if bound < 1 else "",
            is_clear=outcome.is_clear,
            interval_p=float(not shares[0] > shares[1]),
        )


class NeighbourhoodProbe(Probe):
    name, label = "Neighbourhood_Probe", "Probe AUC, neighbourhoods"
    in_plain_words = "what past items reveal"
    meaning = (
        "the AUC of a classifier of a user's group, from the rating-weighted mean of their items' "
        "vectors"
    )
    needs = ("neighbourhoods",)
    source = "the vectors of a user's past items"
    headline = False
    advice = "This needs the item vectors and a user's history."
    remedy = "past_items"

    def vectors(self) -> UserVectors | None:
        return self.evidence.neighbourhoods


class ListProbe(Probe):
    name, label = "List_Probe", "Probe AUC, top-k lists"
    in_plain_words = "what lists reveal"
    meaning = "the AUC of a classifier of a user's group, from the items in their list"
    needs = ("lists",)
    source = "a user's list"
    advice = "Anyone who sees a user's recommendations can make that inference."
    remedy = "lists"

    def vectors(self) -> UserVectors | None:
        return UserVectors(self.lists.users, self.lists.items[:, : max(self.options.topk)])

    def features(self, values: np.ndarray) -> Any:
        return list_features(values)


def list_probe_calls(
    evidence: Evidence, metrics: Iterable[type[Metric]], options: MeasuringOptions
) -> Iterator[ProbeArguments]:
    """Yield the arguments with which the probes among `metrics` will call `probe_codes`."""
    for metric in metrics:
        if issubclass(metric, Probe) and set(metric.needs) <= evidence.offers:
            yield from (call[-1] for call in metric(Context(evidence, options)).list_calls())


class QuickProbe(Metric):
    name, label = "Quick_Probe", "Quick probe AUC"
    meaning = "a cheap proxy for the probe, on the known users, that chooses epochs and trials"
    needs = ("user_vectors",)
    origin = 0.5
    usual_tasks = ()
    watched_tasks = TASKS
    judged = False

    @classmethod
    def is_wanted(cls, options: MeasuringOptions, is_test: bool) -> bool:
        return not is_test

    def measure(self, found: Measurement) -> None:
        if (vectors := self.evidence.user_vectors) is None:
            return
        for scope in self.context.scopes():
            codes, seed, most = (
                scope.codes[vectors.users],
                self.options.seed,
                self.options.probe_users,
            )
            value, floor = quick_probe_and_floor(vectors.values, codes, seed, most)
            found.figures.add(scope.key(self.figure_name()), value, floor)
