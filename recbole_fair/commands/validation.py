"""Validation of a run's options. All errors are reported together."""

from recbole_fair.config.foreign import format_equivalent_command, translate_fairrec_model
from recbole_fair.config.layers import resolve
from recbole_fair.config.schema import Values
from recbole_fair.config.settings import Settings
from recbole_fair.errors import InputError, OptionsError


def validate_run_options(user_options: Values, load_models: bool) -> Settings:
    """Return the resolved options, or raise `OptionsError` with an error for each invalid option.

    Args:
        user_options: The options that the user specified.
        load_models: Whether to run the models' and metrics' own checks too, which imports torch.
    """
    errors: dict[str, str] = {}
    if equivalent_options := translate_fairrec_model(user_options.get("model")):
        errors["model"] = format_equivalent_command(user_options)
        user_options = user_options | equivalent_options
    remaining = dict(user_options)
    while True:
        try:
            settings = resolve(remaining)
            if load_models:
                _check_models_and_metrics(remaining, settings)
            break
        except OptionsError as error:
            errors |= error.problems
            # Retry without the invalid options, to find the errors that they masked.
            if not error.problems.keys() & remaining.keys() - {"model", "dataset"}:
                break
            remaining = {
                name: value for name, value in remaining.items() if name not in error.problems
            }
        except InputError as error:
            if not errors:
                raise
            errors[""] = str(error)
            break
    if errors:
        raise OptionsError(errors)
    return settings


def _check_models_and_metrics(user_options: Values, settings: Settings) -> None:
    from recbole_fair.integrations.recbole.core.config import FairConfig
    from recbole_fair.measure.catalogue import check_metrics
    from recbole_fair.training.selection import Selection

    check_metrics(settings.metrics, settings.task)
    Selection(FairConfig(**user_options).settings)
