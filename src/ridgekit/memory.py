"""Refusing, before it starts, work that cannot fit in memory."""

_ALWAYS_FITS = 2**28


def fits_in_memory(elements: float) -> bool:
    """Tell whether this many float64 numbers fit in the memory that is free now."""
    return 8 * elements <= _ALWAYS_FITS or 8 * elements <= _available()


def require_memory(elements: float, what: str, instead: str) -> None:
    if not fits_in_memory(elements):
        raise MemoryError(
            f"{what} needs about {8 * elements / 2**30:,.1f} GiB, but only "
            f"{_available() / 2**30:,.1f} GiB is available. {instead}"
        )


def _available() -> int:
    import psutil

    return int(psutil.virtual_memory().available)
