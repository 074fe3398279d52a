"""Read-only facts about tile-level TIR, shared by the passes."""
