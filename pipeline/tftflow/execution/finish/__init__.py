"""What the last step works out before it publishes: descriptions of the outputs, messages and drift."""
