"""HTTP alone: a wire shape in, a core request out, and back."""
