"""Run as `python -m xmetrics` to verify the tuned kernels on this machine."""

from ._diagnostics.command import main

if __name__ == "__main__":
    raise SystemExit(main())
