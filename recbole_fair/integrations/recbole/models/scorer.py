"""Builds a RecBole model, and scores rows of our data sets with it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial

import torch
from recbole.data.dataloader import UserDataLoader
from recbole.data.interaction import Interaction
from recbole.data.transform import construct_transform
from recbole.data.utils import get_dataloader
from recbole.model.abstract_recommender import AbstractRecommender
from recbole.utils import InputType, ModelType
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from recbole_fair.backbones.base import Backbone
from recbole_fair.data.rows import Rows
from recbole_fair.errors import wrap_recbole_errors
from recbole_fair.integrations.recbole.core.config import FairConfig
from recbole_fair.integrations.recbole.core.model_config import RecBoleModelConfig
from recbole_fair.integrations.recbole.data.dataset import RecBoleModelDataset
from recbole_fair.integrations.recbole.data.views import EventHistories, build_recbole_view
from recbole_fair.integrations.recbole.models.extra_state import (
    compute_checksums,
    get_untracked_state,
)
from recbole_fair.integrations.recbole.models.product import Product, extract_product, is_product
from recbole_fair.integrations.recbole.models.stages import build_net
from recbole_fair.integrations.recbole.models.user_embedding import (
    Forward,
    ProbeBatches,
    UserEmbedding,
    find_user_embedding,
)
from recbole_fair.integrations.recbole.settings.catalog import RECBOLE_MODELS
from recbole_fair.nn.layers import evaluating, forked_random

_USERS_PER_PASS = 512
_PROBE_ROWS = 13
# A model that ranks by one matrix product needs this much less memory for a score than the others.
_LIGHT = 64


class RecBoleScorer(Backbone):
    # Added to the seed for scoring. Another value changes the scores of a model that samples.
    draw_number = 0

    def __init__(self, config: FairConfig, dataset: RecBoleModelDataset) -> None:
        super().__init__(config, dataset)
        self.dataset, self.config, settings = dataset, RecBoleModelConfig(config), config.settings
        self.name, self.device = settings.base_model, config["device"]
        self.follows_history = RECBOLE_MODELS[self.name].kind == "sequential"
        self.uses_softmax = self.config.uses_softmax
        self.is_light = (
            self.config["MODEL_TYPE"] == ModelType.TRADITIONAL
            or get_dataloader(self.config, "train") is UserDataLoader
        )
        learns_labels = self.config["MODEL_INPUT_TYPE"] == InputType.POINTWISE and not (
            self.is_light or self.uses_softmax
        )
        self.histories = EventHistories(dataset, self.config) if self.follows_history else None
        liked_only = settings.task == "click" and not (learns_labels or settings["recbole_split"])
        self.train_view = build_recbole_view(dataset, self.config, self.histories, liked_only)
        with wrap_recbole_errors(f"RecBole could not build {self.name}"):
            # The transform adds field names to the config, which the model then reads.
            self.transform = construct_transform(self.config)
            self.net = build_net(self.config, self.train_view)
            self._as_built = compute_checksums(get_untracked_state(self.net))
            # Random state that is no weight, and that the seed would not give again: it was drawn
            # on the device, as FwFM's is, or as a RecBole script drew it.
            self.drawn = {
                name
                for name, value in get_untracked_state(self.net).items()
                if isinstance(value, Tensor) and value.requires_grad and value.is_leaf
            }
            self._inspect_model(learns_labels)
        # The arrays among `other_parameter` that came from a file. Others follow from the data.
        self._loaded: set[str] = set()

    def _inspect_model(self, learns_labels: bool) -> None:
        net, users = self.net, self.dataset.rows().users.unique()[:3]
        unset_names = [name for name, value in vars(net).items() if value is None]
        self._cache_names = {
            name
            for name in net.other_parameter()
            if name.startswith("restore_") or name == "i_embedding"
        }
        self.sorts = type(net).full_sort_predict is not AbstractRecommender.full_sort_predict
        # Whether the model predicts probabilities, and whether it has used random numbers.
        self.gives_chances = self.draws = False
        with evaluating(self), torch.no_grad(), self._enter_scoring_mode():
            batch = self._build_batch(users, self._get_current_events(users))
            self.has_vectors = self.sorts and is_product(net.full_sort_predict, batch, self.n_items)
        if not self.has_vectors:
            self.scorer = nn.Identity()
        if learns_labels and not self.has_vectors:
            with evaluating(self), torch.no_grad():
                scores = self.scores(Rows(users, torch.ones_like(users)).to(self.device))
            self.gives_chances = bool((scores == scores.clamp(0, 1)).all())
        # An attribute that scoring has set to a tensor is a cache.
        self._cache_names |= {name for name in unset_names if torch.is_tensor(getattr(net, name))}
        self._clear_cache()

    @property
    def reads_user_features(self) -> bool:
        return self.config["MODEL_TYPE"] == ModelType.CONTEXT or hasattr(self.net, "user_feat")

    @cached_property
    def user_embedding(self) -> UserEmbedding | None:
        """The layer outputs that stand for the user, in a model without vectors."""
        users, items = self._probe_rows.users.cpu(), self._probe_rows.items.cpu()
        events = self._get_current_events(users)
        # An event gives a sequential model the user's history, and another model the row's context.
        shift = int(self.follows_history)
        batches = ProbeBatches(
            self._build_batch(users, events, items),
            self._build_batch(users.roll(1), events.roll(shift), items),
            self._build_batch(users, events.roll(1 - shift), items.roll(1)),
            self._build_batch(users[1:], events[1:], items[1:]),
        )
        with evaluating(self):
            embedding = find_user_embedding(
                self.net, self._run_net, batches, self.n_items, self.follows_history
            )
        self._clear_cache()
        return embedding

    def scores(self, rows: Rows, embeddings: Tensor | None = None) -> Tensor:
        """`embeddings` replace the user embeddings. There is one for each distinct query if the
        model ranks all items at once, and otherwise one for each row."""
        with self._bypass_cache():
            return self._score_rows(rows, embeddings)

    def predictions(self, rows: Rows) -> Tensor:
        """On the scale of the model's own `predict`."""
        scores = self.scores(rows.to(self.device))
        return scores.sigmoid() if self._serves_logits else scores

    def every_item(self, users: Tensor, events: Tensor | None = None) -> Tensor:
        events = self._get_current_events(users.cpu()) if events is None else events
        if self.sorts:
            return torch.cat(list(self._score_all_items(users.cpu(), events)))
        pairs = torch.cartesian_prod(users, torch.arange(self.n_items, device=users.device))
        rows = Rows(pairs[:, 0], pairs[:, 1], times=events.repeat_interleave(self.n_items))
        return self.scores(rows).view(-1, self.n_items)

    @cached_property
    def _probe_rows(self) -> Rows:
        """A few distinct users, each with another item."""
        users = self.dataset.rows().users.unique()[:_PROBE_ROWS]
        return Rows(users, 1 + torch.arange(len(users)) % (self.n_items - 1)).to(self.device)

    def _score_rows(self, rows: Rows, embeddings: Tensor | None) -> Tensor:
        if self.sorts:
            # Each history is encoded once, however many items are scored for it.
            users, events, index = self._find_distinct_queries(rows)
            scores, done = torch.empty(len(rows), device=self.device), 0
            rising, order = index.sort()
            for table in self._score_all_items(users, events, embeddings):
                bounds = torch.searchsorted(rising, rising.new_tensor([done, done + len(table)]))
                within = order[slice(*bounds.tolist())]
                scores[within] = table[index[within] - done, rows.items[within]]
                done += len(table)
            return scores
        columns = rows.users.cpu(), self._get_events(rows), rows.items.cpu()
        with self._enter_scoring_mode():
            chunks = list(self._run_chunks(self.net.predict, columns, embeddings))
        return self._to_logits(torch.cat([part.flatten() for part in chunks]))

    def _score_all_items(
        self, users: Tensor, events: Tensor, embeddings: Tensor | None = None
    ) -> Iterator[Tensor]:
        for table in self._run_chunks(self._run_net, (users, events), embeddings):
            yield self._to_logits(table.reshape(-1, self.n_items))

    def _run_chunks(
        self, forward: Forward, columns: Sequence[Tensor], embeddings: Tensor | None = None
    ) -> Iterator[Tensor]:
        """Yield `forward`'s output for each chunk of `columns`, the arguments of `_build_batch`."""
        size = self._users_per_chunk if self.sorts else self._rows_per_chunk
        for start in range(0, len(columns[0]), size):
            chunk = slice(start, start + size)
            batch = self._build_batch(*(column[chunk] for column in columns))
            run = partial(forward, batch)
            if embeddings is not None and self.user_embedding:
                run = partial(self.user_embedding.score, forward, batch, embeddings[chunk])
            yield checkpoint(run, use_reentrant=False) if self._recomputes_activations else run()

    @property
    def _recomputes_activations(self) -> bool:
        """Whether the backward pass runs each chunk again, to bound memory. A model that expands a
        row over the catalogue or over a history would otherwise keep gigabytes of activations."""
        expands_rows = self.follows_history or (self.sorts and not self.is_light)
        return torch.is_grad_enabled() and expands_rows and not self._cache_names

    @property
    def _rows_per_chunk(self) -> int:
        history_length = self.config["MAX_ITEM_LIST_LENGTH"] if self.follows_history else 1
        divisor = history_length if torch.is_grad_enabled() else 1
        return max(2, self.config["eval_batch_size"] // divisor)

    @property
    def _users_per_chunk(self) -> int:
        score_count = self.config["eval_batch_size"] * (_LIGHT if self.is_light else 1)
        return max(1, score_count // self.n_items)

    def _run_net(self, batch: Interaction) -> Tensor:
        with self._enter_scoring_mode():
            return self.net.full_sort_predict(batch) if self.sorts else self.net.predict(batch)

    @property
    def _serves_logits(self) -> bool:
        return self.gives_chances and self.config["task"] == "click"

    def _to_logits(self, scores: Tensor) -> Tensor:
        """Converts probabilities to logits, since the click task applies the sigmoid."""
        scores = scores.double().logit(1e-12) if self._serves_logits else scores
        return scores.to(self.device, torch.float32)

    def _get_product(self, users: Tensor, events: Tensor) -> Product:
        size = _USERS_PER_PASS if self.follows_history else len(users)
        with self._bypass_cache(), self._enter_scoring_mode():
            parts = [
                extract_product(self.net.full_sort_predict, self._build_batch(*part), self.n_items)
                for part in zip(users.split(size), events.split(size), strict=True)
            ]
        return Product(torch.cat([part.users for part in parts]).float(), parts[0].items.float())

    def _find_distinct_queries(self, rows: Rows) -> tuple[Tensor, Tensor, Tensor]:
        """The distinct (user, event) pairs that the model tells apart, and each row's."""
        if self.follows_history and rows.times is not None:
            events, index = rows.times.unique(return_inverse=True)
            return self.dataset.events[self.dataset.uid_field][events.cpu()], events.cpu(), index
        users, index = rows.distinct_users
        return users.cpu(), self._get_current_events(users.cpu()), index

    def _get_events(self, rows: Rows) -> Tensor:
        return (
            self._get_current_events(rows.users.cpu()) if rows.times is None else rows.times.cpu()
        )

    def _get_current_events(self, users: Tensor) -> Tensor:
        """The event that a history ends before, or the latest one, whose context is taken."""
        starts = self.dataset.starts
        if self.follows_history:
            return starts[self.moment][users]
        latest = torch.maximum(starts["valid"] - 1, starts["train"])
        return latest[users].clamp(max=len(self.dataset.events) - 1)

    def _build_batch(
        self, users: Tensor, events: Tensor, items: Tensor | None = None
    ) -> Interaction:
        data = self.dataset
        batch = Interaction({})
        if self.config["MODEL_TYPE"] == ModelType.CONTEXT:
            batch = data.events[events]
        elif self.histories is not None:
            batch = self.histories.before(users, events)
            if self.config["transform"] == "inverse_itemseq":
                # The other transforms only add what training needs.
                batch = self.transform(self.train_view, batch)
        ids = {data.uid_field: users} | ({} if items is None else {data.iid_field: items})
        return self.train_view.join(Interaction(batch.interaction | ids)).to(self.device)

    @contextmanager
    def _enter_scoring_mode(self) -> Iterator[None]:
        """Some models draw random numbers even to score. A stored run must score alike."""
        if self.training:
            yield
            return
        with forked_random(self.device):
            torch.manual_seed(self.config["seed"] + self.draw_number)
            unused = _get_random_state(self.device)
            yield
            self.draws |= not torch.equal(unused, _get_random_state(self.device))

    def _clear_cache(self) -> None:
        """Clears the vectors that a RecBole model caches between rankings."""
        for name in self._cache_names:
            setattr(self.net, name, None)

    @contextmanager
    def _bypass_cache(self) -> Iterator[None]:
        """In training, cached vectors have no gradient and go stale with the next step."""
        is_training = torch.is_grad_enabled() or self.training
        if is_training:
            self._clear_cache()
        yield
        if is_training:
            self._clear_cache()


def _get_random_state(device: torch.device) -> Tensor:
    """A model may draw on the CPU or on its own device."""
    on_device = [torch.cuda.get_rng_state(device)] if device.type == "cuda" else []
    return torch.cat([torch.get_rng_state(), *on_device])
