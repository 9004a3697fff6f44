"""Rules that say what to fix. Each takes a store and yields findings; a healthy run yields none."""
