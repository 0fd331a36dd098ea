"""Results to topics and discovery messages. No I/O."""
