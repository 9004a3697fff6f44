"""The clocks on an MCP call: the caller's, the server's, and those in a provider's stream."""
