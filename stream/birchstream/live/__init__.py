"""Named, durable streams: their log and checkpoints, queries, and cluster tracking."""
