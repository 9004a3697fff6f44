"""What `diff` and `check` hold a catalog to."""
