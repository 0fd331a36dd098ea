"""Messages to readings to slots. No I/O."""
