"""What every layer uses: the settings, numba's options and SIMD vectors."""
