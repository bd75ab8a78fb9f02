"""How good a world is, measured on footage that it never trained on."""
