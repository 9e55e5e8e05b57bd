"""Cells under a header, from CSV, xlsx, Parquet and JSON. Documents and taxonomies are both read from these."""
