"""`ScopeFPS-v0`: a world behind Gymnasium's interfaces."""
