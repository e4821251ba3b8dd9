# The regression's residual is thrown away.
model: MACE
recombination: no_residual
