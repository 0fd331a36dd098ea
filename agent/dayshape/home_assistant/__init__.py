"""Home Assistant as a source: its WebSocket API, its entities and their statistics."""
