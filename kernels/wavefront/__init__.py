"""All the layers of a stack in one launch, each a chunk of steps behind the one that feeds it.

Every layer has its own programs of Solo or Relay. Between two layers stand feeders: programs that do the
matrix product which would otherwise wait for the end of the walk. Going forward they turn the lower layer's
output into the upper one's gates, and going back the upper one's gate gradients into the lower one's dy.
"""
