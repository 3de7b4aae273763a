"""Unit records, reduced to what each area's model needs."""
