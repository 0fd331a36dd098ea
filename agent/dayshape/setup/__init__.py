"""First setup: finding the meters, writing the config, checking it, and the add-on."""
