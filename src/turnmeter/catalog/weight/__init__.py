"""What a catalog weighs in tokens, and what could go."""
