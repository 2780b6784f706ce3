"""What a `Contingency` records about how its samples were counted, for scores that depend on it.

In a saved state it is the optional dict "provenance": the fields of `Provenance`, with `void` and
`masks` (None, or a table's state) in place of `dropped`.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import reduce
from typing import Any, NamedTuple

from .._core import NO_OPTIONS, ArraySerializer, ResolvedOptions, report_corrupt_state
from .dropped_samples import DroppedSamples, merge_dropped_samples
from .serialization import read_state, write_state


class Provenance(NamedTuple):
    """How the samples of a table were counted."""

    dropped: DroppedSamples = DroppedSamples()
    lacks_dropped: bool = False  # samples were dropped without being counted in `dropped`
    is_decoded: bool = False  # some clusters came from masks or logits

    @classmethod
    def from_options(
        cls, options: ResolvedOptions, dropped: DroppedSamples | None = None
    ) -> Provenance:
        """Return the provenance of samples that were counted with `options` and `dropped`."""
        lacks_dropped = dropped is None and drops_samples(options)
        return cls(dropped or DroppedSamples(), lacks_dropped, options.cluster_axis is not None)

    def merge(self, other: Provenance) -> Provenance:
        """Return the provenance of the sum of two tables that both have samples."""
        has_masks = self.dropped.masks is not None, other.dropped.masks is not None
        lacks_dropped = self.lacks_dropped or other.lacks_dropped or has_masks[0] != has_masks[1]
        dropped = DroppedSamples()
        if not lacks_dropped:
            dropped = merge_dropped_samples([self.dropped, other.dropped])
        return Provenance(dropped, lacks_dropped, self.is_decoded or other.is_decoded)

    def to_host(self) -> Provenance:
        return self._replace(dropped=self.dropped.to_host())

    def get_dropped_samples(self) -> DroppedSamples:
        """Return what instance scores need beside the table, or raise if it was not counted."""
        if self.lacks_dropped:
            raise ValueError(
                "Instance scores need the samples that ignore_label or overlapping masks drop, but "
                "this Contingency has not counted them. Create it with noise_label (such as -1, "
                "if there is no noise) and update it outside tracing and CUDA graphs; or "
                "score whole images with the functions or PooledScore."
            )
        return self.dropped

    def check_noise_label(self, table_options: ResolvedOptions, options: ResolvedOptions) -> None:
        """Raise if `options` name a noise label that the decoding of the samples did not know."""
        if not self.is_decoded or options.noise_label is None:
            return
        label, decoding_label = options.noise_label, table_options.noise_label
        # Without a noise_label, a row of zeros went to cluster 0.
        if label != (0 if decoding_label is None else decoding_label):
            raise ValueError(
                f"noise_label={label!r} comes too late: masks or logits were decoded with "
                f"noise_label={decoding_label!r} when they were counted. Pass it to the "
                "constructor."
            )


def merge_provenances(provenances: Iterable[Provenance | None]) -> Provenance:
    """Return the provenance of a sum of tables. None stands for a table without samples."""
    return reduce(Provenance.merge, list(filter(None, provenances)) or [Provenance()])


def drops_samples(options: ResolvedOptions) -> bool:
    """Return whether counting with `options` drops samples that instance scores depend on."""
    return options.ignore_label is not None or options.class_axis is not None


def write_provenance(provenance: Provenance, serialize_array: ArraySerializer) -> dict[str, Any]:
    """Return the entry "provenance" of a saved state, as a dict with that one key."""
    saved = provenance._asdict()
    for key, table in saved.pop("dropped")._asdict().items():
        saved[key] = table and write_state(table, NO_OPTIONS, False, serialize_array)
    return {"provenance": saved}


def read_provenance(state: Mapping[str, Any]) -> Provenance | None:
    """Return the provenance in a saved `state`; None if it is from release 0.2 or earlier."""
    if (saved := state.get("provenance")) is None:
        return None
    with report_corrupt_state():
        tables = [saved[key] and read_state(saved[key])[0] for key in DroppedSamples._fields]
        return Provenance(DroppedSamples(*tables), saved["lacks_dropped"], saved["is_decoded"])
