# Train on the fitted part alone; serve the fitted part plus the residual.
model: MACE
recombination: classic
