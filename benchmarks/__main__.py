"""Run the races whose names contain any of the given words, or all of them.

`--seed` draws other sizes for the users' shapes.
"""

import sys

from benchmarks import dense, families, gpu, harness, scale, shapes, sweep, terms
from benchmarks.harness import duration


def report(name: str, race: harness.Race) -> bool:
    """Run and print one race. Return whether every peer agreed with us."""
    result = harness.run(race)
    ours = result.seconds["ridgekit"]
    ratio = min(result.seconds[peer] for peer in race.peers) / ours
    verdict = f"target {race.target:.3g}x, {'met' if ratio >= race.target else 'SHORT'}"
    memory = f", peak {result.peak_bytes / 1e6:.1f} MB" if race.nbytes else ""
    memory += f" = {result.peak_bytes / race.nbytes:.0%} of the input" if race.nbytes else ""
    print(f"{name}: {duration(ours)}, {ratio:.2f}x the fastest peer ({verdict}){memory}")
    for peer, seconds in sorted(result.seconds.items(), key=lambda item: item[1]):
        if peer != "ridgekit":
            line = f"    {peer:<16}{duration(seconds):>10}{seconds / ours:>9.2f}x"
            if (gap := result.gaps.get(peer)) is not None:
                line += f"   gap {gap:.1e}{'' if gap <= race.tolerance else '  DISAGREES'}"
            print(line, flush=True)
    return all(gap <= race.tolerance for gap in result.gaps.values())


def main() -> None:
    given = sweep.arguments(__doc__, seed=None)
    races = dense.RACES | families.RACES | scale.RACES | shapes.races(given.seed)
    races |= terms.RACES | gpu.RACES
    chosen = [name for name in races if any(word in name for word in given.words)]
    if not chosen:
        sys.exit("No race matches. The races are:\n  " + "\n  ".join(races))
    agreed = [report(name, races[name]()) for name in chosen]
    if not all(agreed):
        sys.exit("Some answers disagree.")


if __name__ == "__main__":
    main()
