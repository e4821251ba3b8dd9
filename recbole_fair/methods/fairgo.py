"""FairGo (Wu et al. 2021): filters trained against node and graph discriminators."""

from collections.abc import Mapping

from recbole_fair.measure.wording import join_names
from recbole_fair.methods.filtering import Filtering
from recbole_fair.postprocessing.filters.adversaries import Adversaries, FairGoOptions


class FairGo(Filtering):
    Options = FairGoOptions
    searches_neighbourhoods = True

    def new_penalty(self) -> Adversaries:
        bank = self.filters.bank
        widths = bank.user_size, bank.width
        return Adversaries(FairGoOptions.read(self.settings), self.n_groups, widths)

    def describe_method(self, diagnostics: Mapping[str, float]) -> list[str]:
        if self.is_off:
            return []
        options = FairGoOptions.read(self.settings)
        applies = {
            "the filters distil the base model": options.distils,
            "user vectors are whitened": options.whiten,
            "the discriminators learn predicted groups": options.guess_groups,
            "their last layer is solved exactly": options.solve_discriminators,
            "kernel ridge regression is one more discriminator": options.kernel_ridge_weight > 0,
        }
        departures = [departure for departure, is_on in applies.items() if is_on]
        opening = f"{self.settings.model} departs from its paper (docs/filters.md)"
        return [f"{opening}: {join_names(departures)}."] if departures else []
