"""Speech to text and text to speech, on libraries that the owner installs."""
