"""The checks of the CUDA back end on a GPU, which the bundle of scripts/gpu-bundle runs."""
