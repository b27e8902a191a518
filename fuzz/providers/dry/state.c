/* Stand-ins for NVIDIA's libraries. The files here are compiled as one, this one first, into each of those libraries.
 * A function that has no body here is generated. CUDA_MAJOR comes from the command line.
 *
 * They refuse what the real libraries refuse, and compute nothing. So a run stops where it needs a result. */
#include <pthread.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

enum { INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONFIGURATION = 9, NOT_SUPPORTED = 801 };
enum { CUBLAS_INVALID_VALUE = 7, CUDNN_BAD_PARAM = 2000 };

static __thread int last_error;

static int fail(int error) { return last_error = error; }

/* While a model is loading, nothing is stopped. The line in the log says that what follows proves nothing. */
static int stop(const char *reason) {
    if (!getenv("ORTFUZZ_RUNNING")) return 0;
    fprintf(stderr, "ortfuzz: dry CUDA stops at %s\n", reason);
    return NOT_SUPPORTED;
}

/* Distinct, and never one of the small numbers that stand for the default streams. */
static void *next_handle(void) {
    static uintptr_t last = 4096;
    return (void *)__sync_add_and_fetch(&last, 16);
}

int cudaPeekAtLastError(void) { return last_error; }

int cudaGetLastError(void) {
    int error = last_error;
    last_error = 0;
    return error;
}

const char *cudaGetErrorName(int error) {
    if (error == INVALID_VALUE) return "cudaErrorInvalidValue";
    if (error == OUT_OF_MEMORY) return "cudaErrorMemoryAllocation";
    return error == INVALID_CONFIGURATION ? "cudaErrorInvalidConfiguration" : "dry CUDA error";
}

const char *cudaGetErrorString(int error) {
    if (error == INVALID_VALUE) return "invalid argument";
    if (error == OUT_OF_MEMORY) return "out of memory";
    return error == INVALID_CONFIGURATION ? "invalid configuration argument" : "dry CUDA error";
}

const char *cudnnGetErrorString(int error) {
    return error == CUDNN_BAD_PARAM ? "CUDNN_STATUS_BAD_PARAM" : "dry CUDA error";
}

const char *cublasGetStatusName(int error) {
    return error == CUBLAS_INVALID_VALUE ? "CUBLAS_STATUS_INVALID_VALUE" : "dry CUDA error";
}

const char *cublasGetStatusString(int error) {
    return error == CUBLAS_INVALID_VALUE ? "an unsupported value or parameter was passed to the function" : "dry CUDA error";
}
