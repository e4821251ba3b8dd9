"""Migration of the plans of sweeps and comparisons, which resume with their format's defaults."""

from collections.abc import Collection, Sequence

from recbole_fair.config.layers import merge, merge_with_blocks, resolve
from recbole_fair.config.pretrained import read_inherited_options
from recbole_fair.config.properties import RESERVED, read_properties
from recbole_fair.config.registry import BASE_MODELS, METHODS
from recbole_fair.config.schema import Values
from recbole_fair.config.stored import FORMAT_VERSION, migrate_options
from recbole_fair.errors import InputError
from recbole_fair.files import PROPERTIES

# Format 1 stored no version in a plan.
UNVERSIONED_FORMAT = 1


def add_format_defaults(
    user_options: Values, version: int, external_models: Collection[str]
) -> Values:
    """Return `user_options` with the options that reproduce a run of format `version`.

    Args:
        user_options: The options that a plan specifies for one run.
        version: The plan's format version.
        external_models: The names of the models that plugins registered.
    """
    if version == FORMAT_VERSION:
        return dict(user_options)
    if version > 1:
        # Every default that has changed since format 2 is controlled by an option added later.
        settings = resolve(user_options)
        names = {"model": settings.model, "base_model": settings.base_model}
        return migrate_options(names, version) | user_options
    expected, overrides = resolve(_resolve_format_1(user_options, external_models)), Values()
    while True:
        # An override can change other defaults, so this iterates to a fixed point.
        actual = resolve(user_options | overrides)
        differences = {name: value for name, value in expected.items() if actual[name] != value}
        if differences.keys() <= overrides.keys():
            return user_options | overrides
        overrides |= differences


def get_tuning_seeds(
    seeds: Sequence[int], tuned_seeds: Collection[int], finished_seeds: Collection[int]
) -> dict[int, int]:
    """Return, for each of `seeds`, the seed whose trials choose its hyperparameters.

    Before release 0.4.0, all seeds used the first seed's trials. A seed that has finished runs but
    no trials is from such a comparison, and continues that way so that its rows stay comparable.
    """
    first_tuned = next((seed for seed in seeds if seed in tuned_seeds), None)
    legacy_seeds = set(finished_seeds) - set(tuned_seeds)
    return {
        seed: first_tuned if first_tuned is not None and seed in legacy_seeds else seed
        for seed in seeds
    }


def _resolve_format_1(user_options: Values, external_models: Collection[str]) -> Values:
    """Return `user_options` merged over the property files of format 1."""
    if user_options.get("pretrained_run"):
        inherited = read_inherited_options(str(user_options["pretrained_run"]))
        user_options = merge([*inherited, user_options])
    model = resolve(user_options).model
    method_layers = _read_model_layers("model", model, external_models) if model in METHODS else []
    base_model = user_options.get("base_model") or merge(method_layers).get("base_model", model)
    base_model = resolve(user_options | {"base_model": base_model}).base_model
    layers = [
        *_read_layers("overall.yaml"),
        *_read_model_layers("base_model", base_model, external_models),
        *method_layers,
        *_read_layers(f"dataset/{user_options['dataset']}.yaml"),
        user_options | {"model": model, "base_model": base_model},
    ]
    merged = {
        name: value for name, value in merge_with_blocks(layers).items() if name not in RESERVED
    }
    options = migrate_options(merged, 1)
    if options.get("threshold") is None:
        # An unset threshold is derived from the data, and a stored run holds the derived value.
        options.pop("threshold", None)
    return options


def _read_model_layers(directory: str, name: str, external_models: Collection[str]) -> list[Values]:
    if name in external_models:
        return (METHODS | BASE_MODELS)[name].layers()
    if layers := _read_layers(f"{directory}/{name}.yaml"):
        return layers
    raise InputError(
        f"Release 0.2.0 began this directory, and had no {name}. Choose another output_dir."
    )


def _read_layers(file_name: str) -> list[Values]:
    """Return the property file `file_name` of format 1, after the files that it extends."""
    layer = read_properties(PROPERTIES / "format_1.yaml").get(file_name)
    if layer is None:
        return []
    return [*_read_layers(layer["extends"]), layer] if "extends" in layer else [layer]
