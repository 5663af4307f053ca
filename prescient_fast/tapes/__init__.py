"""Work whose very sizes keep coming back is recorded, and from then on played from its tape.

That spares the host all the working out. Unlike a CUDA graph, a tape keeps no memory: it allocates as the
work did.
"""
