"""Training of the intent model. The texts are model-written and model-labelled."""
