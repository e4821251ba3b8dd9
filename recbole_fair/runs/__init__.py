"""The run folder, and the experiment that fills it."""
