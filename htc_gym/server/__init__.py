"""`htc-gym serve`: predictions over HTTP, and the page on which people review documents. Start at `app.py`."""
