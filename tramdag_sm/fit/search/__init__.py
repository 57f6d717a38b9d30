"""Learning the terms of many parents, by least squares on the latent scale of pilot fits."""
