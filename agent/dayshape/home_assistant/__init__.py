"""Home Assistant as a source: its WebSocket API, entities, statistics and Energy dashboard."""
