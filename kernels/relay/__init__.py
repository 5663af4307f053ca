"""The recurrence for up to 768 units and a modest batch, in Gluon, for sm_80 and later.

A program holds the weights of 16 or 32 units in registers. Programs exchange through L2 with no flag and no
fence: a reader polls the data itself. Every exchanged word is written and read by relaxed operations at GPU
scope and shows by itself whether it is new, so nothing rests on the order of two locations.
"""
