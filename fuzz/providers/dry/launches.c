/* Launches, which run nothing and keep to the limits of compute capability 9.0. */

typedef struct { unsigned x, y, z; } dim3;
typedef struct { dim3 grid, block; size_t shared; void *stream; } Launch;

/* A kernel has to ask for more shared memory than the first. */
#define USUAL_SHARED 49152
#define MOST_SHARED 232448
#define SHARED_MEMORY_ATTRIBUTE 8

static __thread Launch pushed;
static const void *asked[4096];
static size_t asked_count;

static int has_asked(const void *kernel) {
    for (size_t i = 0; i < asked_count; i++)
        if (asked[i] == kernel) return 1;
    return asked_count == sizeof asked / sizeof *asked;
}

int cudaFuncSetAttribute(const void *kernel, int attribute, int value) {
    if (attribute != SHARED_MEMORY_ATTRIBUTE) return 0;
    if (value > MOST_SHARED) return fail(INVALID_VALUE);
    if (!has_asked(kernel)) asked[asked_count++] = kernel;
    return 0;
}

int cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream) {
    int empty = !grid.x || !grid.y || !grid.z || !block.x || !block.y || !block.z;
    int wide = grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535;
    int crowded = (double)block.x * block.y * block.z > 1024 || block.z > 64;
    if (empty || wide || crowded) return fail(CUDA_MAJOR >= 13 ? INVALID_VALUE : INVALID_CONFIGURATION);
    return shared > (has_asked(kernel) ? MOST_SHARED : USUAL_SHARED) ? fail(INVALID_VALUE) : 0;
}

int __cudaLaunchKernel(const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
}

int cudaLaunchKernelExC(const Launch *launch, const void *kernel, void **arguments) {
    return cudaLaunchKernel(kernel, launch->grid, launch->block, arguments, launch->shared, launch->stream);
}

int __cudaGetKernel(const void **kernel, const void *function) { *kernel = function; return 0; }

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared, void *stream) {
    pushed = (Launch){grid, block, shared, stream};
    return 0;
}

int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream) {
    *grid = pushed.grid, *block = pushed.block, *shared = pushed.shared, *stream = pushed.stream;
    return 0;
}

int cudaLaunchHostFunc(void *stream, void (*function)(void *), void *argument) { function(argument); return 0; }

/* The start of cudaFuncAttributes. CUB chooses its tuning by the PTX version. */
typedef struct { size_t shared, constant, local; int threads, registers, ptx, binary; } Attributes;

int cudaFuncGetAttributes(Attributes *attributes, const void *kernel) {
    *attributes = (Attributes){0, 0, 0, 1024, 32, 90, 90};
    return 0;
}

int cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(int *count, const void *kernel, int threads, size_t shared) {
    *count = shared <= MOST_SHARED;
    return 0;
}
