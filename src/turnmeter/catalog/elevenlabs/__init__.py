"""ElevenLabs Agents: its API, its spellings of a tool, and the tools that make up an agent."""
