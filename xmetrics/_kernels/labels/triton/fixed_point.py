"""Order-independent sums of positive floats, for torch's deterministic mode.

A first pass finds the maximum exponent in each cell. A second adds the weights as 62-bit
fixed-point integers relative to it, in two limbs. A cell with small weights is therefore as
accurate as one with large weights, and never rounds to 0.
"""

import triton
import triton.language as tl

MAX_WEIGHTS = 1 << 32  # the sum of this many limbs fits int64
# The fields of `accumulators`, which is int64 of shape (n_cells, N_FIELDS).
EXPONENT, HIGH, LOW, N_FIELDS = map(tl.constexpr, range(4))
FRACTION_BITS, LIMB_BITS = tl.constexpr(52), tl.constexpr(31)
UNIT_BIT = tl.constexpr(61)  # the bit that represents the cell's maximum exponent
LIMB_SCALE, UNIT_SCALE = tl.constexpr(2.0**LIMB_BITS.value), tl.constexpr(2.0**-UNIT_BIT.value)


@triton.jit
def _split_float(weight):
    """Return the biased exponent and the full significand of a float64, even if subnormal."""
    bits = weight.to(tl.int64, bitcast=True)
    exponent = tl.maximum(bits >> FRACTION_BITS, 1)
    return exponent, bits - ((exponent - 1) << FRACTION_BITS)


@triton.jit
def raise_exponents(accumulators, cell, weight, keep):
    """First pass: update the maximum exponent of each `cell` with `weight`, where `keep` is set."""
    exponent, _ = _split_float(weight)
    tl.atomic_max(accumulators + cell * N_FIELDS + EXPONENT, exponent, mask=keep, sem="relaxed")


@triton.jit
def add_limbs(accumulators, cell, weight, keep):
    """Second pass: add `weight` in fixed point to the limbs of each `cell`, where `keep` is set."""
    exponent, significand = _split_float(tl.where(keep, weight, 0.0))
    cell_fields = accumulators + cell * N_FIELDS
    max_exponent = tl.load(cell_fields + EXPONENT, mask=keep, other=1)
    fixed = (significand << (UNIT_BIT - FRACTION_BITS)) >> tl.minimum(max_exponent - exponent, 63)
    high = fixed >> LIMB_BITS
    low = fixed - (high << LIMB_BITS)
    tl.atomic_add(cell_fields + HIGH, high, mask=keep, sem="relaxed")
    tl.atomic_add(cell_fields + LOW, low, mask=keep & (low != 0), sem="relaxed")


@triton.jit(do_not_specialize=["n_cells", "n_counters"])
def add_sums_kernel(
    accumulators, new_error_counts, counts, error_counts, n_cells, n_counters, BLOCK: tl.constexpr
):
    """Add `accumulators` to the float64 `counts`, and `new_error_counts` to `error_counts`.

    One launch does both, so an interruption cannot leave a partial update.
    """
    i = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    cell_fields, is_cell = accumulators + i * N_FIELDS, i < n_cells
    exponent = tl.load(cell_fields + EXPONENT, mask=is_cell, other=0)
    high = tl.load(cell_fields + HIGH, mask=is_cell, other=0).to(tl.float64)
    low = tl.load(cell_fields + LOW, mask=is_cell, other=0).to(tl.float64)
    scale = (exponent << FRACTION_BITS).to(tl.float64, bitcast=True)
    sums = (high * LIMB_SCALE + low) * UNIT_SCALE * scale
    tl.atomic_add(counts + i, sums, mask=is_cell, sem="relaxed")
    increments = tl.load(new_error_counts + i, mask=i < n_counters, other=0)
    tl.atomic_add(error_counts + i, increments, mask=increments != 0, sem="relaxed")
