"""A test of each GPU's memory and arithmetic. It needs only the driver, which compiles the kernels itself.

processes.py   tests each GPU in a process of its own, since any call into the driver may hang
worker.py      is that process
procedure.py   has the steps for one GPU: take the memory, find a planted flip, and run the rounds
driver.py      makes the calls into the driver
kernels.ptx    runs on the GPU
patterns.py    says what each word of memory should hold
arithmetic.py  says what each thread should compute, and finds the wrong answers
results.py     has what is reported, and decides between Passed, Failed and NotRun
"""
