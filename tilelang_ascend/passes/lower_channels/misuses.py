"""The ways to misuse a channel, each as the end of a sentence that starts with its name."""

CONSUMED_EARLY = "is consumed before it is produced"
OVERFILLED = "is filled past its depth of {}"
REFILLED = "was filled past its depth while this slot was still in use"
LEFT_OVER = "is left with tiles that nothing consumes"
HINT = "match each produce() with a consume(), or raise the depth"
