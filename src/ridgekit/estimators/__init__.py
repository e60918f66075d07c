"""scikit-learn estimators: validation and output shapes, and no mathematics."""
