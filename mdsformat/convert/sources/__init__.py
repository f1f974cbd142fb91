"""Each kind of input file, cut into pieces that are read independently."""
