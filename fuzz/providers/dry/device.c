/* What the device says of itself: one H100. */

#define DEVICE_MEMORY 85017624576ULL

int cudaMemGetInfo(size_t *available, size_t *total) { *available = *total = DEVICE_MEMORY; return 0; }
int cuMemGetInfo_v2(size_t *available, size_t *total) { return cudaMemGetInfo(available, total); }
int cuDeviceTotalMem_v2(size_t *total, int device) { *total = DEVICE_MEMORY; return 0; }
int cudaGetDeviceCount(int *count) { *count = 1; return 0; }
int cudaGetDevice(int *device) { *device = 0; return 0; }
int cudaStreamIsCapturing(void *stream, int *status) { *status = 0; return 0; }
int cudaRuntimeGetVersion(int *version) { *version = CUDA_MAJOR * 1000 + (CUDA_MAJOR == 12 ? 80 : 0); return 0; }
int cudaDriverGetVersion(int *version) { return cudaRuntimeGetVersion(version); }
size_t cudnnGetVersion(void) { return 91900; }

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
