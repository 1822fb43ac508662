"""What every layer uses: checks, public paths, reprs, optional packages and the batch of rows."""
