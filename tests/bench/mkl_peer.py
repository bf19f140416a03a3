"""A dense layer in MKL, on Intel's OpenMP."""

import ctypes as c
import functools

import numpy as np

from tests.bench import onednn_peer
from tests.bench.environment import WHEEL_LIBRARIES
from tests.bench.kernels import Dense
from tests.bench.runners import Runner, address, aligned, aligned_copy

# From mkl_cblas.h.
ROW_MAJOR, AS_IT_IS, TRANSPOSED, PACKED, B_MATRIX = 101, 111, 112, 151, 162
ONE, ZERO = c.c_float(1), c.c_float(0)


@functools.cache
def library() -> c.CDLL:
    # MKL's OpenMP becomes global, and would stand in for oneDNN's if that were loaded later.
    onednn_peer.library()
    c.CDLL(str(WHEEL_LIBRARIES / "libiomp5.so"), c.RTLD_GLOBAL)
    mkl = c.CDLL(str(WHEEL_LIBRARIES / "libmkl_rt.so.3"))
    mkl.cblas_sgemm_pack_get_size.restype = c.c_size_t
    mkl.MKL_Set_Dynamic(0)  # Or it may take fewer threads than the others have.
    return mkl


def dense_ways(kernel: Dense, threads: int) -> dict[str, Runner]:
    """With packed weights, and without, which can be faster for few rows."""
    mkl = library()
    mkl.MKL_Set_Num_Threads(threads)
    m, n, k = kernel.rows, kernel.columns, kernel.terms
    x, w, transposed = (address(aligned_copy(a)) for a in (kernel.x, kernel.w, kernel.w.T))
    packed = address(aligned((mkl.cblas_sgemm_pack_get_size(B_MATRIX, m, n, k),), np.uint8))
    mkl.cblas_sgemm_pack(ROW_MAJOR, B_MATRIX, AS_IT_IS, m, n, k, ONE, w, n, packed)

    def runner(function: str, form: int, *operands: object) -> Runner:
        y = aligned((m, n), np.float32)
        arguments = (ROW_MAJOR, AS_IT_IS, form, m, n, k, *operands, ZERO, address(y), n)
        run = functools.partial(getattr(mkl, function), *arguments)
        run()
        return Runner(run, {"y": y})

    return {
        "packed": runner("cblas_sgemm_compute", PACKED, x, k, packed, n),
        "plain": runner("cblas_sgemm", AS_IT_IS, ONE, x, k, w, n),
        "transposed": runner("cblas_sgemm", TRANSPOSED, ONE, x, k, transposed, k),
    }
