/* The CUDA functions that need a body for ORT to load a model: one H100, whose memory is host memory.
 * Every other function is generated, and returns success. CUDA_MAJOR comes from the command line. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#define DEVICE_MEMORY 85017624576ULL
#define OUT_OF_MEMORY 2
/* Blocks of this size are mapped lazily, and copies of this size skipped, so that weights cost no memory.
 * Nothing reads them back: a dry session never runs, and saves its graph from host memory. */
#define LARGE (256 << 10)
#define HEADER 256

int cudaMalloc(void **pointer, size_t size) {
    size_t total = size + HEADER;
    void *block = NULL;
    if (total < size) return OUT_OF_MEMORY;
    if (size >= LARGE) {
        block = mmap(NULL, total, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
        if (block == MAP_FAILED) return OUT_OF_MEMORY;
    } else if (posix_memalign(&block, HEADER, total)) {
        return OUT_OF_MEMORY;
    }
    *(size_t *)block = size;
    *pointer = (char *)block + HEADER;
    return 0;
}

int cudaFree(void *pointer) {
    if (!pointer) return 0;
    void *block = (char *)pointer - HEADER;
    size_t size = *(size_t *)block;
    if (size >= LARGE) munmap(block, size + HEADER);
    else free(block);
    return 0;
}

int cudaMallocHost(void **pointer, size_t size) { return cudaMalloc(pointer, size); }
int cudaHostAlloc(void **pointer, size_t size, unsigned flags) { return cudaMalloc(pointer, size); }
int cudaMallocAsync(void **pointer, size_t size, void *stream) { return cudaMalloc(pointer, size); }
int cudaMallocFromPoolAsync(void **pointer, size_t size, void *pool, void *stream) { return cudaMalloc(pointer, size); }
int cudaFreeHost(void *pointer) { return cudaFree(pointer); }
int cudaFreeAsync(void *pointer, void *stream) { return cudaFree(pointer); }

int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    if (size && size < LARGE) memmove(to, from, size);
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    return cudaMemcpy(to, from, size, kind);
}

int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = DEVICE_MEMORY; return 0; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { return cudaMemGetInfo(available, total); }
int cuDeviceTotalMem_v2(size_t *total, int device) { *total = DEVICE_MEMORY; return 0; }
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = CUDA_MAJOR * 1000 + (CUDA_MAJOR == 12 ? 80 : 0); return 0; }
int cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }
size_t cudnnGetVersion(void) { return 91900; }

const char *cudaGetErrorString(int error) { return "dry CUDA error"; }
const char *cudaGetErrorName(int error) { return cudaGetErrorString(error); }
const char *cudnnGetErrorString(int error) { return cudaGetErrorString(error); }
const char *cublasGetStatusName(int error) { return cudaGetErrorString(error); }
const char *cublasGetStatusString(int error) { return cudaGetErrorString(error); }

/* Fields of cudaDeviceProp: width, offsets in CUDA 12 and 13, value, and the cudaDeviceAttr that also gives it. */
static const struct { int width, at12, at13; uint64_t value; int attribute; } FIELDS[] = {
    {8, 288, 288, DEVICE_MEMORY, 0}, /* totalGlobalMem */
    {8, 296, 296, 49152, 8},         /* sharedMemPerBlock */
    {4, 304, 304, 65536, 12},        /* regsPerBlock */
    {4, 308, 308, 32, 10},           /* warpSize */
    {4, 320, 320, 1024, 1},          /* maxThreadsPerBlock */
    {4, 324, 324, 1024, 2},          /* maxThreadsDim */
    {4, 328, 328, 1024, 3},
    {4, 332, 332, 64, 4},
    {4, 336, 336, 2147483647, 5},    /* maxGridSize */
    {4, 340, 340, 65535, 6},
    {4, 344, 344, 65535, 7},
    {4, 360, 360, 9, 75},            /* major */
    {4, 364, 364, 0, 76},            /* minor */
    {4, 388, 384, 132, 16},          /* multiProcessorCount */
    {4, 616, 596, 52428800, 38},     /* l2CacheSize */
    {4, 624, 604, 2048, 39},         /* maxThreadsPerMultiProcessor */
    {8, 640, 624, 233472, 81},       /* sharedMemPerMultiprocessor */
    {4, 648, 632, 65536, 82},        /* regsPerMultiprocessor */
    {8, 696, 672, 232448, 97},       /* sharedMemPerBlockOptin */
    {4, 712, 688, 32, 106},          /* maxBlocksPerMultiProcessor */
};
#define FIELD_COUNT (sizeof FIELDS / sizeof *FIELDS)

int cudaGetDeviceProperties(char *properties, int device) {
    memset(properties, 0, CUDA_MAJOR >= 13 ? 1008 : CUDA_MAJOR == 12 ? 1032 : 728);
    strcpy(properties, "Dry CUDA");
    for (size_t i = 0; i < FIELD_COUNT; i++)
        memcpy(properties + (CUDA_MAJOR >= 13 ? FIELDS[i].at13 : FIELDS[i].at12), &FIELDS[i].value, FIELDS[i].width);
    return 0;
}

int cudaGetDeviceProperties_v2(char *properties, int device) { return cudaGetDeviceProperties(properties, device); }

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
    *value = 0;
    for (size_t i = 0; i < FIELD_COUNT; i++)
        if (FIELDS[i].attribute == attribute) *value = (int)FIELDS[i].value;
    return 0;
}
