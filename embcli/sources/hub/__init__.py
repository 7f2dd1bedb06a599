"""Models on the Hugging Face hub, and the local cache of them."""
