"""Holds calls to their budgets. Only `tally` is loaded by a program that has none."""
