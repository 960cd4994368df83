"""A page in the browser where a person confirms or corrects what `refine` proposed.

Only `answers` loads JAX, and only once the page is up.
"""
