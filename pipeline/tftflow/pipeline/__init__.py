"""The Beam transforms, which spread the engine's functions over workers."""
