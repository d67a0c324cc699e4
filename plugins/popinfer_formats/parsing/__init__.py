"""Parsing shared by the readers: gzip, JSON, HDF5 and the priors that bilby stores."""
