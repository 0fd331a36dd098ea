"""The sources' slots to house load, by way of the catalogue and the checks. No I/O."""
