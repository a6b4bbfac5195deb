"""What to measure next, and what the record shows. Pure: records in, values out."""
