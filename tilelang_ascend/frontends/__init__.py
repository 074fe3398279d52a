"""Other ways in: HFusion and linalg, Relax and PyTorch. Each ends in TensorIR."""
