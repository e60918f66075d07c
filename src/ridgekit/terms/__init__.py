"""From a table's predictors to a model's terms: formulas, curves and crossings."""
