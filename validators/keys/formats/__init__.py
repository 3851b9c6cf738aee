"""Key formats other than PEM and DER, one a file. Each loads its library only when it is met."""
