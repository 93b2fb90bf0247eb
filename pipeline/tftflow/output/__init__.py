"""The output folder: its layout, its manifest, staging and publishing."""
