"""Trade-offs between costs."""

import numpy as np


def find_pareto_front(costs: np.ndarray) -> np.ndarray:
    """A mask of the rows that no other row beats. Smaller is better in every column."""
    return count_dominators(costs, costs) == 0


def count_dominators(costs: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    row_costs, rival_costs = costs[:, None], rivals[None]
    dominates = (rival_costs <= row_costs).all(axis=2) & (rival_costs < row_costs).any(axis=2)
    return dominates.sum(axis=1)
