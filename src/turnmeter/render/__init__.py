"""Any report as terminal text, JSON or HTML. Computes nothing."""
