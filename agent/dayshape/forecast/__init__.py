"""The load forecast, with no I/O: `fitting.fit` learns a model, and `issue.issue` applies it."""
