"""Voice commands through a real Home Assistant, judged by what they do to the house."""
