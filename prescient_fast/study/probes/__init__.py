"""Tables 1 and 2: what small networks can tell of later words from a frozen model's states."""
