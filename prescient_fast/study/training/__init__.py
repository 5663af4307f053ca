"""The one training loop, and what it needs to run on any device, in any number of processes, twice."""
