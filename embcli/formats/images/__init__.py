"""Images, and a vision model's settings for preparing them."""
