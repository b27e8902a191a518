/* Preloaded into a GPU's worker, this keeps CUDA's streams and library handles for the next session.

   Making them takes a lock that all processes on the machine share, and longer than the rest of a tiny session.
   Calls from anything but ORT pass through. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

enum { MOST_KEPT = 16, NEWEST_MAJOR = 20 };

struct pool {
    void *kept[MOST_KEPT];
    int count;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

typedef void *(*lookup)(void *, const char *);

static lookup real_dlsym(void) {
    static lookup found;
    const char *versions[] = {"GLIBC_2.34", "GLIBC_2.17", "GLIBC_2.2.5"};
    for (int at = 0; !found && at < 3; at++) found = (lookup)dlvsym(RTLD_NEXT, "dlsym", versions[at]);
    return found;
}

/* ORT's provider is loaded privately, so its libraries are not among those that RTLD_NEXT searches. */
static void *real(const char *library, const char *name) {
    for (int major = NEWEST_MAJOR; major > 0; major--) {
        char file[64];
        snprintf(file, sizeof file, "lib%s.so.%d", library, major);
        void *loaded = dlopen(file, RTLD_LAZY | RTLD_NOLOAD);
        if (loaded) return real_dlsym()(loaded, name);
    }
    return NULL;
}

static int is_ort(void *caller) {
    Dl_info found;
    return dladdr(caller, &found) && strstr(found.dli_fname, "libonnxruntime");
}

static int take(struct pool *pool, void **handle) {
    pthread_mutex_lock(&lock);
    int taken = pool->count > 0;
    if (taken) *handle = pool->kept[--pool->count];
    pthread_mutex_unlock(&lock);
    return taken;
}

static int keep(struct pool *pool, void *handle) {
    /* Destroying a handle waits for the device, and ORT counts on that to finish the callbacks of a session that ends. */
    static int (*synchronize)(void);
    if (!synchronize) synchronize = real("cudart", "cudaDeviceSynchronize");
    synchronize();
    pthread_mutex_lock(&lock);
    int kept = pool->count < MOST_KEPT;
    if (kept) pool->kept[pool->count++] = handle;
    pthread_mutex_unlock(&lock);
    return kept;
}

#define POOLED(library, create, destroy)                                          \
    static struct pool create##_pool;                                             \
    int create(void **handle, unsigned flags) {                                   \
        static int (*next)(void **, unsigned);                                    \
        if (!next) next = real(library, #create);                                 \
        int reused = is_ort(__builtin_return_address(0)) && take(&create##_pool, handle); \
        return reused ? 0 : next(handle, flags);                                  \
    }                                                                             \
    int destroy(void *handle) {                                                   \
        static int (*next)(void *);                                               \
        if (!next) next = real(library, #destroy);                                \
        return is_ort(__builtin_return_address(0)) && keep(&create##_pool, handle) ? 0 : next(handle); \
    }

/* A kept handle still points to its stream, so streams are kept too. ORT makes them all with the same flags. */
POOLED("cudart", cudaStreamCreateWithFlags, cudaStreamDestroy)
POOLED("cublas", cublasCreate_v2, cublasDestroy_v2)
POOLED("cublasLt", cublasLtCreate, cublasLtDestroy)
POOLED("cudnn", cudnnCreate, cudnnDestroy)

/* Each session asks this, and it is the only other call of a warm one that takes the lock. */
int cudaMemGetInfo(size_t *available, size_t *total) {
    static int (*next)(size_t *, size_t *);
    static size_t known[2];
    if (!next) next = real("cudart", "cudaMemGetInfo");
    if (!is_ort(__builtin_return_address(0))) return next(available, total);
    int error = known[1] ? 0 : next(&known[0], &known[1]);
    *available = known[0], *total = known[1];
    return error;
}

/* Recent releases look cuDNN up by name. The last line has to be a tail call, since RTLD_NEXT goes by the caller. */
void *dlsym(void *restrict library, const char *restrict name) {
    void *ours = !strcmp(name, "cudnnCreate") ? (void *)cudnnCreate : !strcmp(name, "cudnnDestroy") ? (void *)cudnnDestroy : NULL;
    if (ours && is_ort(__builtin_return_address(0))) return ours;
    return real_dlsym()(library, name);
}
