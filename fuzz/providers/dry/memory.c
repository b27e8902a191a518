/* Device memory. Its addresses fault when the host touches them. What is copied there lies right behind the block. */

/* Copies of this size are skipped, so that weights cost no memory. A saved graph is written from the host's. */
#define LARGE (256 << 10)
#define PAGE 4096

typedef struct Block { char *start; size_t size, span; struct Block *next; } Block;

static Block *blocks;
static pthread_mutex_t blocks_lock = PTHREAD_MUTEX_INITIALIZER;

int cudaMalloc(void **pointer, size_t size) {
    if (size > DEVICE_MEMORY) return fail(OUT_OF_MEMORY);
    size_t span = (size / PAGE + 1) * PAGE;
    char *start = mmap(NULL, 2 * span, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == MAP_FAILED || mprotect(start + span, span, PROT_READ | PROT_WRITE)) return fail(OUT_OF_MEMORY);
    Block *block = malloc(sizeof *block);
    pthread_mutex_lock(&blocks_lock);
    *block = (Block){start, size, span, blocks};
    blocks = block;
    pthread_mutex_unlock(&blocks_lock);
    *pointer = start;
    return 0;
}

int cudaFree(void *pointer) {
    pthread_mutex_lock(&blocks_lock);
    Block **link = &blocks;
    while (*link && (*link)->start != pointer) link = &(*link)->next;
    Block *block = *link;
    if (block) *link = block->next;
    pthread_mutex_unlock(&blocks_lock);
    if (!block) return pointer ? fail(INVALID_VALUE) : 0;
    munmap(block->start, 2 * block->span);
    free(block);
    return 0;
}

int cudaMallocAsync(void **pointer, size_t size, void *stream) { return cudaMalloc(pointer, size); }
int cudaMallocFromPoolAsync(void **pointer, size_t size, void *pool, void *stream) { return cudaMalloc(pointer, size); }
int cudaFreeAsync(void *pointer, void *stream) { return cudaFree(pointer); }

int cudaMallocHost(void **pointer, size_t size) { return posix_memalign(pointer, 256, size) ? fail(OUT_OF_MEMORY) : 0; }
int cudaHostAlloc(void **pointer, size_t size, unsigned flags) { return cudaMallocHost(pointer, size); }
int cudaFreeHost(void *pointer) { free(pointer); return 0; }

/* Where the host finds these bytes, or NULL if they run past the end of a block. */
static char *behind(const void *pointer, size_t size) {
    /* Just before the null pointer of an empty tensor, or just after it, there is no memory of either kind. */
    char *found = (uintptr_t)pointer + PAGE < 2 * PAGE ? NULL : (char *)pointer;
    pthread_mutex_lock(&blocks_lock);
    for (Block *block = blocks; block; block = block->next) {
        size_t offset = (char *)pointer - block->start;
        if (offset < block->span) found = offset <= block->size && size <= block->size - offset ? found + block->span : NULL;
    }
    pthread_mutex_unlock(&blocks_lock);
    return found;
}

int cudaMemcpy(void *to, const void *from, size_t size, int kind) {
    if (!size) return 0;
    char *target = behind(to, size), *source = behind(from, size);
    if (!target || !source) return fail(INVALID_VALUE);
    if (source != from && target == to && stop("a read of the device")) return NOT_SUPPORTED;
    if (size < LARGE) memmove(target, source, size);
    else if (source != from && target == to) fputs("ortfuzz: dry CUDA has not kept a large weight\n", stderr);
    return 0;
}

int cudaMemcpyAsync(void *to, const void *from, size_t size, int kind, void *stream) {
    return cudaMemcpy(to, from, size, kind);
}

int cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width, size_t rows) {
    return width && rows ? cudaMemcpy(to, from, width, 0) : 0;
}

int cudaMemset(void *to, int value, size_t size) { return !size || behind(to, size) ? 0 : fail(INVALID_VALUE); }
int cudaMemsetAsync(void *to, int value, size_t size, void *stream) { return cudaMemset(to, value, size); }
