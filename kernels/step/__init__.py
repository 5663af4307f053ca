"""One step of an LSTM layer. Nothing is prepared for it: it reads the parameters where they lie."""
