"""The map, the rules and the demand forecast. No I/O."""
