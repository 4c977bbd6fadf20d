"""Results as Markdown."""

from __future__ import annotations

from limits import least_time
from results import HEADLINE_GROUPS, Race, Results, geomean
from workload import Workload


def share(results: Results, w: Workload) -> tuple[float, str]:
    """attile's share of the limit that binds, and that limit's name."""
    ours, limits = results.found(w).get(results.ours), results.limits.get(str(w.threads))
    if not (ours and limits):
        return 0, ""
    seconds, name = least_time(w, limits)
    return seconds / ours["seconds"], name


def row(results: Results, w: Workload) -> list[str]:
    found, peer, race = results.found(w), results.fastest_peer(w), results.race(w)
    cells = [w.name, *(f"{found[name]['seconds'] * 1e3:.4g}" if name in found else "" for name in results.timings)]
    cells.append(f"{peer[0]} {peer[1]['way']}" if peer else "")
    if ours := found.get(results.ours):
        fraction, limit = share(results, w)
        nanoseconds = ours["seconds"] * 1e9
        cells += [f"{w.flops / nanoseconds:.0f}", f"{w.kv_bytes / nanoseconds:.1f}" * w.is_cold, f"{ours['error']:.1e}"]
        cells.append(limit and f"{fraction:.0%} of {limit}")
    if race:
        cells.append(f"{race.speed_up:.2f}" if race.speed_up >= 1 else f"**{race.speed_up:.3f}, a loss**")
    return cells


def print_table(results: Results) -> None:
    """Drawn shapes are ranked: losses first, and then by the share of the limit."""

    def rank(w: Workload) -> tuple[bool, float]:
        race = results.race(w)
        return not (race and race.speed_up < 1), share(results, w)[0]

    head = ["workload", *(f"{name} ms" for name in results.timings), "fastest peer"]
    head += ["our GFLOP/s", "our GB/s", "our error", "our share", "speed-up"] * bool(results.ours)
    print("| " + " | ".join(head) + " |\n|" + "---|" * len(head))
    is_drawn = all(w.group == "drawn" for w in results.workloads)
    for w in sorted(results.workloads, key=rank) if is_drawn else results.workloads:
        cells = row(results, w)
        print("| " + " | ".join(cell or "-" for cell in cells + [""] * (len(head) - len(cells))) + " |")
    print("\nTo time some again: ./dev bench peers --shape NAME...\n" if is_drawn else "")


def summary(races: list[Race], count: int) -> str:
    worst, losses = min(races, key=lambda race: race.speed_up), sum(race.speed_up < 1 for race in races)
    text = f"geomean {geomean(races):.2f}x on {len(races)} of {count} workloads"
    return f"{text}, worst {worst.speed_up:.2f}x ({worst.w.name}), losses: {losses}"


def report(results: Results, headline_count: int) -> None:
    print_table(results)
    races = results.races()
    for group in dict.fromkeys(race.w.group for race in races):
        count = sum(w.group == group for w in results.workloads)
        print(f"{group}: {summary([race for race in races if race.w.group == group], count)}")
    for threads, limits in results.limits.items():
        rates = f"FMA {limits['fma'] / 1e9:.0f} and bf16 dot {limits['bf16_dot'] / 1e9:.0f} GFLOP/s"
        print(f"limits, threads {threads}: {rates}, memory {limits['memory'] / 1e9:.0f} GB/s")
    print(results.conditions())
    headline = [race for race in races if race.w.group in HEADLINE_GROUPS]
    if len(headline) == headline_count:
        print(f"HEADLINE: {summary(headline, headline_count)}")
