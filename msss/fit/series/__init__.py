"""What only the whole of a series can tell: its climatology, and the field at any time."""
