"""Bytes in, facts out. One module per provider API, plus stream framing. No I/O, and no state between calls."""
