"""The size limit for arrays that can be much larger than the input, such as dense tables."""

MAX_ALLOCATION_BYTES = 8 << 30


def check_allocation(byte_count: int, subject: str, remedy: str) -> None:
    """Raise a MemoryError that names `subject` and `remedy` if `byte_count` exceeds the limit."""
    if byte_count > MAX_ALLOCATION_BYTES:
        raise MemoryError(
            f"{subject} would take {byte_count / 2**30:,.1f} GiB, and the limit is "
            f"{MAX_ALLOCATION_BYTES >> 30} GiB. {remedy}"
        )
