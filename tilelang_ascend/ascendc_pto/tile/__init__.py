"""`T.tile`: the vector ops. The destination comes first."""
