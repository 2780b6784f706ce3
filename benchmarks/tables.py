"""Markdown tables of benchmark records."""


def format_milliseconds(seconds):
    return f"{seconds * 1e3:,.0f}" if seconds >= 0.1 else f"{seconds * 1e3:.3g}"


def format_ratio(record, numerator="peer_seconds", denominator="seconds"):
    """Return the ratio of two fields of `record`, or "" if it lacks one."""
    if numerator not in record or denominator not in record:
        return ""
    ratio = record[numerator] / record[denominator]
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 100 else 0}f}x"


def format_megabytes(record):
    return f"{record['peak_bytes'] / 1e6:,.1f}" if "peak_bytes" in record else ""


def format_peer(record):
    return (
        f"{record['peer']} {format_milliseconds(record['peer_seconds'])}"
        if "peer" in record
        else ""
    )


def format_target(record):
    if not record.get("target"):
        return ""
    is_missed = record["peer_seconds"] / record["seconds"] < record["target"]
    return f"{record['target']:.3g}x{' missed' * is_missed}"


COLUMNS = {
    "Work": lambda record: record["name"] + " †" * ("differing_peer" in record),
    "ms": lambda record: format_milliseconds(record["seconds"]),
    "Fastest peer, ms": format_peer,
    "Ratio": format_ratio,
    "By hand": lambda record: format_ratio(record, "manual_seconds"),
    "Of limit": lambda record: format_ratio(record, "seconds", "read_seconds"),
    "Triton launches": lambda record: str(record.get("launch_count", "")),
    "Peak MB": format_megabytes,
}


def format_row(cells):
    return f"| {' | '.join(cells)} |"


def format_header(titles):
    return f"{format_row(titles)}\n{format_row(['---', *['---:'] * (len(titles) - 1)])}"


def format_table(records, columns):
    """Return a table of `records`, without those of the `columns` that would be empty."""
    columns = {title: cell for title, cell in columns.items() if any(map(cell, records))}
    rows = [format_row(cell(record) for cell in columns.values()) for record in records]
    return "\n".join([format_header(columns), *rows])
