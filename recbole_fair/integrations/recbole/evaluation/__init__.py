"""Fairness metrics inside RecBole's own trainer and evaluator."""
