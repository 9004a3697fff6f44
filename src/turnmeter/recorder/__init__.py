"""Live state in the measured process: turns, causes, budgets, prefixes and the writer."""
