"""`python -m xmetrics`: verification of the tuned kernels on the devices of this machine.

`devices` lists the devices, `workloads` defines the calls to run on them, `verification` compares
the results with those of the portable kernels, and `command` prints the report.
"""
