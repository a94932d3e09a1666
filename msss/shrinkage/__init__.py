"""The default model: every knot kept, with estimated variances, solved window by window."""
