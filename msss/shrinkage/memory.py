def require_memory(layout, n):
    pass
