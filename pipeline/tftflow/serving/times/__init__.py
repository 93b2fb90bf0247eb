"""The events and the times of a request."""
