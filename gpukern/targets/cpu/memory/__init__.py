"""A gang's loads, stores and atomics. `access.py` chooses among the forms."""
