"""A table in, an analysis out: the fit, its summary, plots, report and saved form."""
