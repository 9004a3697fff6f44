"""What a catalog costs in first-token time."""
