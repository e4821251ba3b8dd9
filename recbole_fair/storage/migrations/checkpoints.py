"""Migration of checkpoints."""

import torch

from recbole_fair.config.stored import FORMAT_VERSION
from recbole_fair.methods.base import Recommender
from recbole_fair.methods.filtering import Filtering
from recbole_fair.methods.post_hoc import PostHoc
from recbole_fair.storage.checkpoint import Progress, Tensors
from recbole_fair.storage.migrations.rebalance_keys import migrate_rebalance_keys


def migrate_checkpoint(model: Recommender, progress: Progress, parts: dict[str, Tensors]) -> None:
    """Convert `progress` and `parts` to the current format, in place.

    Args:
        model: The newly initialized model that the checkpoint will be loaded into.
        progress, parts: What `read_checkpoint` returned.
    """
    version, progress.format_version = progress.format_version, FORMAT_VERSION
    if version == FORMAT_VERSION:
        return
    if isinstance(model, Filtering) and version <= 4:
        _migrate_filters(model, progress, parts)
    if isinstance(model, PostHoc) and version <= 3:
        _migrate_post_processor(model, parts, is_fitted=progress.stage > len(model.schedule()))
    if isinstance(model, PostHoc) and version <= 6:
        for name in parts.keys() & {"model", "best"}:
            parts[name] = migrate_rebalance_keys(parts[name])
    if progress.points and progress.strength is None:
        _restart_weight_search(model, progress, parts)


def _migrate_filters(model: Filtering, progress: Progress, parts: dict[str, Tensors]) -> None:
    """Up to format 4, the model also held its discriminators and the base model's vectors."""
    discriminators = {
        name: tensor
        for name, tensor in parts["model"].items()
        if name.startswith(("critics.", "aggregator."))
    }
    new_prefixes = {"filters": "filters.bank", "filter_scorer": "filters.scorer"}
    for part in parts.keys() & {"model", "best"}:
        entries = ((*name.partition("."), tensor) for name, tensor in parts[part].items())
        parts[part] = {
            new_prefixes.get(prefix, prefix) + dot + suffix: tensor
            for prefix, dot, suffix, tensor in entries
            if prefix not in ("critics", "aggregator", "frozen_users", "frozen_items")
        }
    if progress.stage == 1 and model.dial is not None:
        # The weight search was interrupted, and restarts.
        initial_state = model.filters.state_dict(prefix="filters.")
        state = parts["model"] | {name: tensor.clone() for name, tensor in initial_state.items()}
        parts.clear()
        parts["model"], progress.points, progress.epoch = state, [], 0
    elif "step.filter" in parts:
        steps = {name: parts.pop(f"step.{name}", {}) for name in ("filter", "discriminator")}
        parts["step.own"] = {
            f"{part}/{name}": tensor
            for part, tensors in (steps | {"penalty": discriminators}).items()
            for name, tensor in tensors.items()
        }


def _migrate_post_processor(model: PostHoc, parts: dict[str, Tensors], is_fitted: bool) -> None:
    """Up to format 3, a post-processor's arrays were buffers of the model itself."""
    state = parts["model"]
    names = [name for name in state if not name.startswith(("backbone.", "task.", "dial."))]
    buffers = {name: state[name] for name in names}
    for part in (state, parts.get("best", {})):
        for name in names:
            part.pop(name, None)
    if is_fitted and state.get("dial._extra_state", model.settings.get("fair_weight")) != 0:
        class_name, fields = _convert_buffers(buffers, len(model.groups))
        state |= {f"fix.{class_name}__{name}": tensor for name, tensor in fields.items()}


def _convert_buffers(buffers: Tensors, attribute_count: int) -> tuple[str, Tensors]:
    """Return the class name and the fields under which format 4 stores these `buffers`."""
    if "projection" in buffers:
        return "Erasure", {name: buffers[name] for name in ("centre", "projection")}
    fields: Tensors = {name: buffers[name] for name in ("prices", "slopes") if name in buffers}
    if "user_tilts" in buffers:
        class_name = "ScoreShifts" if "slopes" in buffers else "ListPrices"
        return class_name, fields | {"tilts": buffers["user_tilts"]}
    weights, biases = (
        [buffers[f"guessers.{index}.{part}"] for index in range(attribute_count)]
        for part in ("weight", "bias")
    )
    bases = buffers["basis"][None]
    fields |= {
        "tilting__weight": torch.cat(weights, 1),
        "tilting__bias": torch.cat(biases),
        "tilting__siblings": torch.block_diag(*(torch.ones(len(b), len(b)) for b in biases)),
        "tilting__bases": bases,
        "tilting__centres": 0 * bases[:, 0],
        "tilting__longest": torch.tensor(torch.inf),
    }
    if "slopes" in buffers:
        return "VectorScoreShifts", fields
    fields |= {name: buffers[name] for name in ("anchors", "reach")}
    covariance = buffers["unit"] ** 2 * buffers["anchors"].T.cov(correction=0)
    return "VectorListPrices", fields | {"spread": covariance}


def _restart_weight_search(
    model: Recommender, progress: Progress, parts: dict[str, Tensors]
) -> None:
    """Reset an interrupted search to the base model, because an older rule measured its points."""
    steps = [step for stage in model.schedule()[progress.stage :] for step in stage.steps]
    trainable = {parameter for step in steps for parameter in step.parameters}
    state = parts["model"]
    state |= {
        name: parameter.detach().clone()
        for name, parameter in model.named_parameters()
        if parameter in trainable
    }
    if model.plain_backbone is not None:
        state |= {
            name.removeprefix("plain_"): tensor
            for name, tensor in state.items()
            if name.startswith("plain_")
        }
    parts.clear()
    parts["model"], progress.points, progress.epoch = state, [], 0
