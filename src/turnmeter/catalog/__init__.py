"""Tool definitions in git: formats, weight, contract, parity and the first-token benchmark. Prints nothing."""
