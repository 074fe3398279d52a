"""The state that instructions work on, and the checks that watch it. None of it is the simulator's."""
