"""A progress bar for long computations over pairs of points."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

type ProgressCallback = Callable[[int], object]  # takes the number of newly completed pairs

SHOW_AFTER_SECONDS = 2.0
MIN_PROGRESS_PAIRS = 1 << 24  # fewer pairs do not justify the time to import tqdm


@contextmanager
def open_progress_bar(pair_count: int, title: str, enabled: bool) -> Iterator[ProgressCallback]:
    """Yield a callback that advances a bar of `pair_count` pairs.

    The bar appears after `SHOW_AFTER_SECONDS`, and never in logs and pipes.
    """
    if not enabled or pair_count < MIN_PROGRESS_PAIRS:
        yield lambda completed_count: None
        return
    from tqdm.auto import tqdm

    with tqdm(
        total=pair_count,
        desc=title,
        unit=" pairs",
        unit_scale=True,
        delay=SHOW_AFTER_SECONDS,
        disable=None,
        leave=False,
    ) as bar:
        yield bar.update
