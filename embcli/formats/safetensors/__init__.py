"""safetensors, which is also the format of embcli's own saved tables."""
