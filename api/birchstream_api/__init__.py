"""The doors to birchstream: command line, HTTP service, pages and client."""
