"""The recurrence in plain Triton, for sm_80 and later and for the interpreter.

A program owns some units of some sequences for all steps, and exchanges h with the programs that own
the other units through L2. Where those cannot all be resident, the same kernels run one step a launch.
"""
