"""How kernels run: dispatch, threads, compilers and processes. Nothing here knows a metric.

`dispatch` selects the portable or a tuned implementation of each kernel. The `numba_*` and
`triton_*` modules and `torch_graph_break` import their libraries, so are imported only on demand.
"""
