"""The agent's three sources. Each has a reader, and a pure `apply_` function that adds a reading to the report.

    source       read by                  judged by
    NVML         nvml.py, nvml_probe.py   gpus.py
    kernel log   kernel_log.py            kernel_log.py
    EDAC         sysfs.py                 sysfs.py

xids.py and xids.yaml say what each Xid code means, whether the code comes from NVML or from the kernel log.
resets.py notices that a GPU was reset, for which journal.py searches the host's journal.
devices.py makes the device nodes that NVML needs.
"""
