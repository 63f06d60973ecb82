"""The node's GPUs: the PCI bus, and one file for each vendor."""
