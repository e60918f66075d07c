"""What can be asked of a fit: terms, effects, contrasts, predictions and held-out errors."""
