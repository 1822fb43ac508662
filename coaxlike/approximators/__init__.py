"""Function approximators and policies. Their public home is the top of the package."""
