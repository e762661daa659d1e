"""Figures as Markdown. Those that miss a goal are bold."""

from collections import defaultdict

from .rows import CPU, SCALING, SEND, Figures, Row
from .servers import CONTENDERS, FLOOR, JAVA, JAVA_SYNC, OURS, OURS_SYNC

# By contender, then by row.
Results = defaultdict[str, dict[str, Figures]]


def number(value: float) -> str:
    """Three digits at most."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.0f}" if rounded >= 100 else f"{rounded:g}"


def less(java: float, ours: float) -> str:
    return f"{java / ours:.1f}x less" if ours <= java else f"{ours / java:.1f}x more"


def table(head: list[str], lines: list[list[str]]) -> str:
    rule = "|---" * len(head) + "|"
    first, *rest = (f"| {' | '.join(line)} |" for line in [head, *lines])
    return "\n".join([first, rule, *rest])


def marked(text: str, holds: bool) -> str:
    return text if holds else f"**{text}**"


def cpu_cells(java: Figures, ours: Figures, floor: Figures) -> list[str]:
    java_cpu, our_cpu, floor_cpu = (
        number(each[CPU]) if each else "" for each in (java, ours, floor)
    )
    if not (java and ours):
        return [java_cpu, our_cpu, floor_cpu, ""]
    lead = java[CPU] / ours[CPU]
    holds = lead >= 3 or ours[CPU] <= 1.5 * floor.get(CPU, 0)
    return [java_cpu, our_cpu, floor_cpu, marked(f"{lead:.1f}x", holds)]


def speed_cells(row: Row, java: Figures, ours: Figures) -> list[str]:
    def pair(key: str, unit: float) -> str:
        return " → ".join(number(each[key] / unit) for each in (java, ours) if each)

    rate, p99 = pair("per_second", 1000), pair("p99_us", 1000)
    if not (java and ours):
        return [rate, p99]
    # At a fixed pace, a higher rate only shows that a broker had fallen behind.
    wanted = 0.97 * row.pace if row.pace else java["per_second"]
    return [
        marked(rate, ours["per_second"] >= wanted),
        marked(p99, ours["p99_us"] <= java["p99_us"]),
    ]


def workload_table(rows: list[Row], results: Results) -> str:
    lines = []
    for row in rows:
        java, ours, floor, java_sync, ours_sync = (
            results[each.name].get(row.name, {})
            for each in (JAVA, OURS, FLOOR, JAVA_SYNC, OURS_SYNC)
        )
        lines.append(
            [row.title, *cpu_cells(java, ours, floor)]
            + speed_cells(row, java, ours)
            + speed_cells(row, java_sync, ours_sync)
        )
    cpu = ["Java, µs", "Ours, µs", "Floor, µs", "Lead"]
    speed = ["1,000/s", "p99, ms", "Synced, 1,000/s", "Synced, p99, ms"]
    return table(["Workload", *cpu, *speed], lines)


def send_table(results: Results) -> str:
    java, lines = results[JAVA.name].get(SEND.name), []
    for contender in CONTENDERS:
        if figures := results[contender.name].get(SEND.name):
            rate = figures["per_second"]
            ratio = f"{rate / java['per_second']:.1f}x" if java else ""
            further = [number(figures[key]) for key in ("memory_mib", "start_ms")]
            lines.append([contender.title, number(rate), ratio, *further])
    return table(["", "Sends/s", f"Of {JAVA.title}", "Memory, MiB", "Start, ms"], lines)


def scaling_table(figures: dict[str, Figures]) -> str:
    lines = []
    for small, large in SCALING:
        before, after = figures[small.name][CPU], figures[large.name][CPU]
        rise = marked(f"{after / before - 1:+.0%}", after < 1.5 * before)
        lines.append([small.title, number(before), number(after), rise])
    return table(["Workload", "CPU, µs", "At ten times as many", "Change"], lines)
