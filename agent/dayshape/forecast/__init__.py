"""The load forecast, with no I/O: `fitting.fit` learns a model, and `issue.issue` applies it.

A forecast passes through, in order: `series` (what is known), `occupancy` (which past days count),
`features` and `hours` (what is read from them), `prediction` (the home's weights and `rules`, then
the `network` and today's correction), and `issue` (announcements, the safety net and the records).
"""
