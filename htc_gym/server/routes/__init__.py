"""The HTTP routes, which only translate to and from `Service`. Their docstrings are the text of the OpenAPI page."""
