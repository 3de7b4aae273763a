"""Check pyfh against R, and time the two side by side: ``python -m r_compare``."""
