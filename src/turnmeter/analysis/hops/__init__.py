"""The hop to a tool server: its clocks, estimates from probes, and what it costs a turn."""
