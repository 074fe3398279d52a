"""The checked builders of tile statements, which the dialects share."""
