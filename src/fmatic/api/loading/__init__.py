"""`load`: the files of other compilers."""
