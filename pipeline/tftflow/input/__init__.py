"""From a path to checked batches: files, types, blocks, the filter and the splits."""
