"""`doctor --canary`: a small real array that fails on purpose, followed until its retries succeed.

`core/build/canary.py` is the array, `flight.py` follows it from link to link, and `checks.py` says what that proves.
"""
