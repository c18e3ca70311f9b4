"""The CF-tree: rows in, a summary of bounded size out."""
