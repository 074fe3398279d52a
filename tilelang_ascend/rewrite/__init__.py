"""What the legalising passes share: facts about indices, and a builder for the code that replaces an op."""
