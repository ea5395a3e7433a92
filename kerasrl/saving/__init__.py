"""How files are written, and what identifies their contents."""
