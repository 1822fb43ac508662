"""Games in which several agents act at once: their spaces, their outcomes, and padding."""
