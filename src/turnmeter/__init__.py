"""An itemised receipt for every turn of an LLM agent."""
