"""`--sample`: an early answer from what is cached and a random share of the rest."""
