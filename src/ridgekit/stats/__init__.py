"""The statistics of ridge regression, each written once against the spectrum."""
