"""Finding, fetching and caching builds of ONNX Runtime."""
