"""Any report as terminal text or JSON, one module per format. Computes nothing."""
