"""History to model, the gate for new models, and the backtest."""
