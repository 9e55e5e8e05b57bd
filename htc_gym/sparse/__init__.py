"""Operations on sparse matrices that SciPy lacks, or does too slowly."""
