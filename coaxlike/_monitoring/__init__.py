"""Shows what a run is doing: log lines, TensorBoard events and pictures."""
