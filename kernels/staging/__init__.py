"""The work around a recurrence: casts, pads, masks, transposes and fills, one launch at each end of a pass.

A launch has several jobs, and a program's number says which is its own.
"""
