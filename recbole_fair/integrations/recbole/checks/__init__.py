"""Checks that a RecBole checkpoint matches its data set and split."""
