"""The public accumulator of cluster moments."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, Self, Unpack, override

from .._backends import HOST, HOST_CONTEXT, Array, ExecutionContext, find_context
from .._core import (
    MOMENTS,
    OPTIONS,
    SCORES,
    Accumulator,
    ArraySerializer,
    FallbackOptions,
    NoSamplesError,
    ResolvedOptions,
    make_request,
    read_device_marker,
    synchronized,
)
from .._inputs.feature_names import read_feature_names
from .._inputs.features import check_wrapped_noise, collect_feature_inputs, read_points
from .._runtime.torch_compile import break_graph
from .moments_state import (
    OUT_OF_RANGE_MESSAGE,
    MomentsBuffer,
    MomentsState,
    read_state,
    sum_declared_batch,
    sum_undeclared_batch,
    write_state,
)
from .scoring import evaluate_index


class Moments(Accumulator):
    """Each cluster's size, centroid and sum of squares, from which ten internal indices follow.

    Update it batch by batch, from any thread, and score it once: the result is that of the pooled
    points. Its memory is a few vectors for each cluster, on the device of the first arrays.

    Parameters
    ----------
    n_clusters : int, optional
        Labels must lie in `[0, n_clusters)`, and `update` never synchronises with a GPU. On a GPU,
        invalid input makes the scores NaN, and `validate` says why. Without it, any label is valid.
    noise_label : label, optional
        Points with this label are dropped. It may lie outside `[0, n_clusters)`.

    Examples
    --------
    >>> moments = xm.Moments().update([[0], [4]], ["a", "b"]).update([[1], [5]], ["a", "b"])
    >>> moments.scores(["CH", "inertia"])
    {'CH': 32.0, 'inertia': 1.0}
    """

    _buffer: MomentsBuffer | None = None  # immutable, so one assignment makes an update atomic
    _stored_context: ExecutionContext | None = None

    def __init__(self, n_clusters: int | None = None, *, noise_label: Any = None) -> None:
        self._options = {
            name: None if value is None else OPTIONS[name].check(name, value)
            for name, value in (("n_clusters", n_clusters), ("noise_label", noise_label))
        }

    @override
    def _list_arrays(self) -> list[Array]:
        states = self._buffer.states if self._buffer else ()
        arrays = [x for state in states for x in (*state.moments, state.error_counts, state.codes)]
        return [array for array in arrays if array is not None]

    def _set_buffer(self, buffer: MomentsBuffer | None, context: ExecutionContext | None) -> Self:
        buffer = buffer and buffer.to((context or HOST_CONTEXT).accumulator_backend)
        self._buffer, self._stored_context = buffer, context
        return self._record_stream()

    @synchronized()
    def _get_buffer(self) -> tuple[MomentsBuffer | None, ExecutionContext | None]:
        """Return the buffer, ready for use on the current GPU stream, and its context."""
        return self._buffer, self._stored_context

    @synchronized()
    def _add_buffer(self, buffer: MomentsBuffer | None, context: ExecutionContext | None) -> Self:
        stored_context = self._stored_context
        if stored_context and context and not stored_context.is_same_device(context):
            raise ValueError(
                f"One Moments holds {stored_context} but the other {context}. Use .to()."
            )
        if self._buffer:
            buffer = self._buffer.add(buffer) if buffer else self._buffer
        return self._set_buffer(buffer, stored_context or context)

    @synchronized()
    def _merge_buffer(self) -> MomentsState | None:
        """Return the state of all batches; None without any. Later calls reuse the merge."""
        state = self._buffer and self._buffer.merge_states()
        self._buffer = state and MomentsBuffer.from_state(state)
        return state

    @override
    def _move(self, context: ExecutionContext | None) -> Self:
        return self._set_buffer(self._buffer, context)

    @override
    def _create_empty(self) -> Self:
        return type(self)(**self._options)._set_buffer(None, self._stored_context)

    @break_graph()
    def update(self, X: Any, labels: Any, *, sample_weight: Any = None, mask: Any = None) -> Self:
        """Add points, and return the moments. If this raises, they are unchanged.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Dense, sparse or Dask features. There may be no rows. Named columns are checked against
            those of earlier batches.
        labels : array-like
            The cluster of each sample.
        sample_weight : array-like, optional
            Finite, non-negative frequencies; 0 drops the sample.
        mask : array-like, optional
            Booleans; False drops the sample, whose row may then hold NaN.
        """
        sample_options = ResolvedOptions(sample_weight=sample_weight, mask=mask)
        inputs = collect_feature_inputs(X, labels, sample_options)
        context = find_context(inputs, self._stored_context, "this Moments")
        n_clusters, noise_label = self._options["n_clusters"], self._options["noise_label"]
        if all(tuple(getattr(x, "shape", ()))[:1] == (0,) for x in (X, labels)):
            return self._add_buffer(None, context)
        with (context or HOST_CONTEXT).scope():
            points = read_points(inputs, context or HOST_CONTEXT, declared=n_clusters is not None)
            points = check_wrapped_noise(points, inputs["labels"], noise_label, n_clusters)
            if n_clusters is None:
                state = sum_undeclared_batch(points, noise_label)
            else:
                state = sum_declared_batch(points, n_clusters, noise_label)
            if n_clusters is None or points.rows.backend.can_validate_eagerly:
                _check_samples(state)
        if state and (feature_names := read_feature_names(X)):
            state = state._replace(feature_names=feature_names)
        return self._add_buffer(state and MomentsBuffer.from_state(state), context)

    @synchronized()
    def reset(self) -> Self:
        """Discard all samples, valid and invalid. The options and the device are unchanged."""
        return self._set_buffer(None, self._stored_context)

    @break_graph()
    def validate(self) -> Self:
        """Raise ValueError with the cause if a sample could not be added. This synchronises."""
        if state := self._merge_buffer():
            _check_samples(state)
            state.compute_statistics()  # checks their range
        return self

    def score(self, name: str, **options: Unpack[FallbackOptions]) -> Any:
        """Return one index, by function name, short code or abbreviation."""
        return self.scores([name], **options)[name]

    @break_graph()
    def scores(
        self, names: Iterable[str] | None = None, **options: Unpack[FallbackOptions]
    ) -> dict[str, Any]:
        """Return several indices by name; by default Calinski-Harabasz. This synchronises.

        Parameters
        ----------
        names : list of str, optional
            Any of SSEI, MSEI, BHI, RSI, CHI, BI, LSRI, BRI, XBI and HI, under any of their names.
        **options
            `force_finite` and `finite_value`, as for the index functions.
        """
        names = ["calinski_harabasz_score"] if names is None else names
        queries = make_request(names, "internal", options, FallbackOptions).queries
        for name, query in queries.items():
            if query.score.required_statistics != MOMENTS:
                codes = [s.code for s in SCORES.values() if s.required_statistics == MOMENTS]
                raise ValueError(
                    f"{name!r} needs the points, which Moments does not keep. Pass them to "
                    f"xmetrics.evaluate_internal, or ask for one of {codes}."
                )
        buffer, context = self._get_buffer()
        # The score of one step, as in `InternalScore.forward`, need not visit empty clusters.
        state = buffer and (buffer.merge_small_batch() or self._merge_buffer())
        state, context = state and state.to(HOST), context or HOST_CONTEXT
        if state and state.describe_error():
            batches_were_checked = (
                self._options["n_clusters"] is None or context.input_backend.can_validate_eagerly
            )
            if batches_were_checked and not state.is_finite():  # their sum has overflowed
                raise ValueError(OUT_OF_RANGE_MESSAGE.format("are NaN or overflow"))
            values = dict.fromkeys(queries, math.nan)
        elif statistics := state and state.compute_statistics():
            values = {name: evaluate_index(statistics, query)[0] for name, query in queries.items()}
        else:
            raise NoSamplesError("There are no samples to score. Call update first.")
        with context.scope():
            return {name: context.convert_result(value) for name, value in values.items()}

    @break_graph()
    @override
    def __add__(self, other: "Moments") -> Self:
        """Return new moments of the points of both, matched by label. Options must be equal."""
        if not isinstance(other, Moments):
            return NotImplemented
        self._check_same_options(other._options)
        total = type(self)(**self._options)._set_buffer(*self._get_buffer())
        return total._add_buffer(*other._get_buffer())

    def _check_same_options(self, options: dict[str, Any]) -> None:
        for name, value in self._options.items():
            if repr(value) != repr(options[name]):
                raise ValueError(
                    f"One Moments has {name}={value!r} but the other {options[name]!r}. "
                    "Use one value for all."
                )

    @override
    def _write_state(self, serialize_array: ArraySerializer) -> dict[str, Any]:
        return write_state(self._merge_buffer(), self._options, serialize_array)

    @synchronized()
    def load_state_dict(self, state: Mapping[str, Any]) -> Self:
        """Replace the sums by saved ones, and return the moments.

        They stay on their device, and adopt the saved options that they do not set
        themselves. If this raises, they are unchanged.
        """
        buffer, saved_options = read_state(state)
        self._check_same_options(
            {name: None if x is None else saved_options[name] for name, x in self._options.items()}
        )
        self._set_buffer(buffer, self._stored_context)._options = saved_options
        return self

    def __setstate__(self, state: dict[str, Any]) -> None:
        buffer, self._options = read_state(state)
        self._set_buffer(buffer, read_device_marker(state["place"]))

    @override
    def __repr__(self) -> str:
        if (state := self._merge_buffer()) is None:
            return "Moments(no samples)"
        moments = state.to(HOST).moments
        backend = (self._stored_context or HOST_CONTEXT).input_backend
        n_clusters, n_features = moments.reference_points.shape
        return (
            f"Moments({n_clusters:,} clusters x {n_features:,} features, "
            f"{moments.sizes.sum():,.15g} samples, {backend.library} on {backend.device})"
        )


def _check_samples(state: MomentsState | None) -> None:
    """Raise ValueError if `state` has recorded invalid samples. This synchronises."""
    if message := state and state.describe_error():
        raise ValueError(message)
