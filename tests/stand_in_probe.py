"""Prints what NVIDIA's libraries, or their stand-ins, answer to calls at the edge of what they take."""

import ctypes
import json
from ctypes import byref, c_float, c_int, c_size_t, c_void_p

runtime, blas, dnn = (ctypes.CDLL(name) for name in ("libcudart.so.13", "libcublas.so.13", "libcudnn.so.9"))
SIZE = 4096
device, host, answers = c_void_p(), ctypes.create_string_buffer(2 * SIZE), {}
runtime.cudaMalloc(byref(device), c_size_t(SIZE))
for size in (0, SIZE, SIZE + 1, 2 * SIZE):
    answers[f"copy {size} in"] = runtime.cudaMemcpy(device, host, c_size_t(size), 1)
    answers[f"copy {size} out"] = runtime.cudaMemcpy(host, device, c_size_t(size), 2)
    answers[f"set {size}"] = runtime.cudaMemset(device, 0, c_size_t(size))
for size in (0, 1):
    answers[f"copy {size} from nowhere"] = runtime.cudaMemcpy(device, None, c_size_t(size), 3)
runtime.cudaGetLastError()

handle, one = c_void_p(), byref(c_float(1))
blas.cublasCreate_v2(byref(handle))
for sizes in ("222222", "022122", "022020", "202222", "202202", "220222", "220212", "220202", "222122", "222221"):
    m, n, k, lda, ldb, ldc = map(int, sizes)
    matrices = (device, lda, device, ldb, one, device, ldc)
    answers[f"gemm {sizes}"] = blas.cublasSgemm_v2(handle, 0, 0, m, n, k, one, *matrices)

tensor = c_void_p()
dnn.cudnnCreateTensorDescriptor(byref(tensor))
for shape in ([2], [2, 2], [2, 2, 2], [1] * 8, [2, 0, 2, 2], [0, 2, 2, 2], [2, -1, 2, 2]):
    sizes, strides = (c_int * len(shape))(*shape), (c_int * len(shape))(*[1] * len(shape))
    answers[f"tensor {shape}"] = dnn.cudnnSetTensorNdDescriptor(tensor, 0, len(shape), sizes, strides)
print(json.dumps(answers))
