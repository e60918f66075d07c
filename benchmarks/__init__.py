"""Time ridgekit beside its peers. Run `make bench`."""
