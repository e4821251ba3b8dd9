"""Turns whatever a method's `filter_vectors` computes into ONNX maps."""

import io
import warnings
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from recbole_fair.errors import InputError
from recbole_fair.io.similarity import Similarity
from recbole_fair.nn.layers import evaluating
from recbole_fair.serving.index_layout import IndexLayout
from recbole_fair.serving.onnx_map import INPUT, OUTPUT, OnnxMap

# Old enough for any runtime in use.
_OPSET = 17
_CHECKED_ROWS = 256
_LAID_OUT_USERS = 1 << 15
# Random vectors are added at this scale: enough to keep every direction in the layout, and too
# little to affect it otherwise.
_FAINT = 0.03


class ExportedMap(nn.Module):
    """Maps imported user or item vectors to the vectors that go into the index.

    For ratings, their dot product is the predicted rating.
    """

    def __init__(
        self, model: Any, role: str, similarity: Similarity, layout: IndexLayout | None = None
    ) -> None:
        super().__init__()
        self.model, self.role, self.similarity, self.layout = model, role, similarity, layout
        self.offset: float | None = model.task.describe_link().get("offset")

    def forward(self, vectors: Tensor) -> Tensor:
        model, width = self.model, self.model.backbone.users.shape[1]
        other_side = torch.zeros(1, width, device=vectors.device)
        # Any further columns are a user's known groups, or an item's boost.
        given = width - int(self.similarity.has_bias and self.role == "user")
        vectors, further = (
            vectors[:, :given],
            vectors[:, given:] if vectors.shape[1] > given else None,
        )
        if self.role == "user":
            pair, named = (
                (self.similarity.transform_users(vectors), other_side),
                {"members": further},
            )
        else:
            pair, named = (
                (other_side, self.similarity.transform_items(vectors)),
                {"boosts": further},
            )
        users, items = model.backbone.extended(*pair)
        if not model.is_off:
            users, items = model.filter_vectors(users, items, **({} if further is None else named))
        own = users if self.role == "user" else model.task.exported_items(items)
        if self.offset:
            own = pad(own, (0, 1), value=1.0 if self.role == "user" else self.offset)
        return own if self.layout is None else self.layout(own, self.role)


def layout_for(model: Any, inputs: dict[str, np.ndarray], similarity: Similarity) -> IndexLayout:
    """Fits the layout for the index. `inputs` are the inputs of the user map and the item map."""
    random, outputs = np.random.default_rng(0), {}
    for role, vectors in inputs.items():
        sample = vectors if role == "item" else vectors[:: 1 + len(vectors) // _LAID_OUT_USERS]
        # Later vectors may point where none of these do, and users may be of unknown group.
        shape = 4 * vectors.shape[1], vectors.shape[1]
        others = random.normal(size=shape) * vectors.std() * (random.random(shape) < 0.5)
        served, parts = ExportedMap(model, role, similarity), []
        with torch.no_grad(), evaluating(served):
            for part in (sample, others.astype(np.float32)):
                blocks = torch.tensor(part, device=model.device).split(_LAID_OUT_USERS)
                parts.append(torch.cat([served(block) for block in blocks]).cpu().numpy())
        outputs[role] = parts
    items = outputs["item"][0]
    given = similarity.transform_items(inputs["item"][:, : model.backbone.items.shape[1]])
    width = given.shape[1] - similarity.has_bias
    scale = np.linalg.norm(items) / np.linalg.norm(given)
    keeps_items = items.shape[1] >= width and np.allclose(
        items[:, :width], scale * given[:, :width], atol=1e-5 * np.abs(items).max()
    )
    users, items = (np.vstack([real, _FAINT * made_up]) for real, made_up in outputs.values())
    return IndexLayout.fit(
        users, items, width, is_cosine=similarity.is_cosine, moves_items=not keeps_items
    )


def traced(served: ExportedMap, vectors: np.ndarray) -> OnnxMap:
    """Exports the map to ONNX. It is checked against torch on some of `vectors`, since tracing
    records only one path through the code."""
    model, role, file = served.model, served.role, io.BytesIO()
    sample = vectors[:: 1 + len(vectors) // _CHECKED_ROWS]
    tensor = torch.tensor(sample, device=model.device)
    with torch.no_grad(), evaluating(served), warnings.catch_warnings():
        # The newer exporter needs another package, and takes ten times as long.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.simplefilter("ignore", UserWarning)
        warnings.simplefilter("ignore", torch.jit.TracerWarning)
        try:
            torch.onnx.export(
                served,
                (tensor[:2],),
                file,  # type: ignore[arg-type]
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_axes={INPUT: {0: "rows"}, OUTPUT: {0: "rows"}},
                opset_version=_OPSET,
                dynamo=False,
            )
        except RuntimeError as error:
            raise _not_a_map(model, str(error).splitlines()[0]) from error
        expected = served(tensor).cpu().numpy()
    result = OnnxMap(file.getvalue())
    # The first vector is also checked alone, since a result must not depend on its batch.
    for rows in (slice(None), slice(1)):
        found = result(sample[rows])
        if found.shape != expected[rows].shape or not np.allclose(
            found, expected[rows], rtol=0, atol=1e-3 * np.abs(expected).max()
        ):
            raise _not_a_map(model, f"the exported map gives other {role} vectors.")
    return result


def _not_a_map(model: Any, cause: str) -> InputError:
    return InputError(
        f"{model.settings.model} cannot be exported: {cause} Its filter_vectors must treat each "
        "vector on its own, with tensor operations that ONNX has."
    )
