"""Follows messages between agents into their recipients' prompts. Only fingerprints are kept, and only in memory."""
