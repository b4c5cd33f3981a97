"""`refold map`: a command that treats each record on its own."""
