"""KernelFilter: makes the groups' vectors alike in distribution, with no adversary."""

from recbole_fair.errors import InputError
from recbole_fair.methods.filtering import Filtering
from recbole_fair.postprocessing.filters.kernel_penalty import KernelFilterOptions, KernelPenalty


class KernelFilter(Filtering):
    Options = KernelFilterOptions

    def new_penalty(self) -> KernelPenalty:
        options = KernelFilterOptions.read(self.settings)
        if options.list_weight and not self.filters.is_dot_product:
            raise InputError("list_weight needs a dot-product base model. Set --list_weight=0.")
        return KernelPenalty(options, self.n_groups, max(self.settings.topk))
