"""What a prompt assumes about the image: its passages, their scores, and its subject."""
