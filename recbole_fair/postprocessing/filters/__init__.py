"""The filters' networks, initialisation and losses, on plain tensors."""
