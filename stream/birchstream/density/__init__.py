"""Exact DBSCAN on points in memory."""
