"""Evaluation data, the metrics that read it, and verdicts. Runs, audits and comparisons share
them."""
