"""The processor that code is made for: its instructions, and the thresholds tuned to it.

Work is counted in the units, and by the weights, of `fusion/cost.py`, and the weight of a loop nest
is the work of one iteration of its innermost loop. Two kinds of constant are not here, but beside
the code that uses them: those that bound the compiler's own time, and those that follow NumPy's
order of rounding.
"""

from __future__ import annotations

import importlib

from pijit import platforms
from pijit.records import dataclass


@dataclass(frozen=True)
class Target:
    # Instructions. They decide which of several formulas is emitted, and how wide its vectors are.
    x86: bool
    fma: bool
    avx512: bool
    vector_bytes: int
    widest_shuffle: int = 8  # in elements; beyond this stride, single loads beat shuffles

    # Memory
    line_bytes: int = 64
    cached_elements: int = 1 << 15  # so many stay in the cache between two passes
    aligned_row_bytes: int = 1024  # shorter rows do not notice stores that straddle two lines
    prefetched_bytes: int = 4 << 20  # the smallest array to prefetch
    prefetch_distance: int = 4096  # in bytes
    streamed_bytes: int = 32 << 20  # the smallest matrix whose rows are read a few at a time,
    stream_bytes: int = 2048  # and the shortest such row

    # Threads
    threaded_work: int = 400_000  # worth sharing, or giving up the GIL for; as in pool.c

    # Producer fusion
    recomputed_weight: int = 4  # the most that is cheaper to compute again than to store and load
    inlined_copies: int = 64  # how often an expression may be written out,
    inlined_long_copies: int = 4  # and how often a long operation may

    # Loop fusion. Spills cost less than temporary arrays, so only the size of the code limits it.
    fused_nodes: int = 2000

    # Tiles. Each size is the logarithm of a number of elements.
    tiled_work: int = 100_000  # the least for which loop nests share tiles
    tile_bits: int = 12
    time_tile_bits: int = 9  # a tile that is revisited should fit the first cache,
    strided_time_tile_bits: int = 6  # where a strided element takes a whole line
    time_tiled_elements: int = 4096  # the fewest that outgrow the first cache
    time_tiled_strided_elements: int = 256
    time_tile_work: int = 1 << 28  # the most between two safepoints, if the sizes are static
    time_tile_iterations: int = 8  # enough to hide the time that memory takes
    memory_weight: int = 512  # or as many as weigh this much
    dynamic_time_tile_work: int = 1 << 30  # the bounds between two safepoints,
    dynamic_time_tile_iterations: int = 64  # if the sizes are not static
    band_bits: int = 10  # the least in a band of a skewed stencil
    skewed_elements: int = 1 << 15  # the fewest in a stencil that is skewed,
    skewed_vector_elements: int = 1 << 13  # or in one of a single axis
    band_elements: int = 1 << 16  # a band of all its arrays should have so many,
    widest_band_elements: int = 1 << 19  # and may have so many
    skewed_steps: tuple[int, int] = (4, 32)  # the fewest and the most that a band goes through
    fewest_bands: int = 8
    longest_lag: int = 8  # in rows, for a stencil in place

    # Reductions and products
    looped_terms: int = 16  # the most that are combined in each lane, and not across lanes
    register_elements: int = 32  # the most partial results that are kept in registers
    spread_elements: int = 16  # the most dot products that run side by side
    # With at most so many rows on its left, a matrix of at least so many elements is not packed.
    skinny_products: tuple[tuple[int, int], ...] = ((6, 1 << 18), (8, 1 << 22))
    blas_unrolled_steps: int = 256  # a call of BLAS costs so many vector products, unrolled,
    blas_looped_steps: int = 64  # or so many in a loop
    blas_vector_bytes: int = 64  # the width in which those are counted

    # Unrolling of short axes
    unrolled_elements: int = 8  # a whole array this small needs no loop
    unrolled_axis: int = 4
    unrolled_light_axis: int = 6  # for a nest of at most `light_nodes`
    light_nodes: int = 24

    # Vector loops
    kept_lanes: int = 16  # the most in a loop that keeps only the elements that a mask picks
    exact_elements: int = 64  # a static loop this short gets a tail of exactly its width
    light_weight: int = 32  # up to here a body is bound by latency, and notices a mask
    heavy_weight: int = 64  # beyond this one iteration is too long to overlap with the next
    vast_weight: int = 320  # up to here four registers gain a tenth over two,
    vast_length: int = 1 << 19  # which repays the compile time only in a loop this long

    @classmethod
    def host(cls) -> Target:
        """The processor that this process runs on."""
        if platforms.machine() != "x86_64":
            return cls(x86=False, fma=True, avx512=False, vector_bytes=16)
        # NumPy's view is the one to match, and asking LLVM would load it even when code is cached.
        features = importlib.import_module("numpy._core._multiarray_umath").__cpu_features__

        def has(extension: str, level: str) -> bool:
            """NumPy may name an extension, or only the level of x86-64 that includes it."""
            return bool(features.get(extension, features.get(level)))

        avx512 = has("AVX512_SKX", "X86_V4")
        width = 64 if avx512 else 32 if has("AVX2", "X86_V3") else 16
        return cls(x86=True, fma=has("FMA3", "X86_V3"), avx512=avx512, vector_bytes=width)
