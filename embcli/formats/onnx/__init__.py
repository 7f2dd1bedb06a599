"""ONNX models: the graph, its tensors, and the tables that it looks its input up in."""
