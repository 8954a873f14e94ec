"""Whole programs, one for each peer, that run one saxpy and print the clock."""
