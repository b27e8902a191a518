"""An independent float64 evaluation of a model: our own numpy kernels first, onnx's ReferenceEvaluator for the rest."""
