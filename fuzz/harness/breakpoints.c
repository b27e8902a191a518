/* Notes where a worker meets a breakpoint. It runs a private copy of an image of ORT's code that has them. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <signal.h>
#include <stdint.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

enum { MOST_MODULES = 8, MOST_HITS = 1 << 22, PAGE = 4096, BREAKPOINT = 0xCC };

static struct module {
    uint8_t *code;
    const uint8_t *original;
    size_t size, position;
} modules[MOST_MODULES];
static int module_count;

/* Positions in the image. They are private to this process, and checked by whoever reads them. */
uint32_t hits[MOST_HITS];
static size_t hit_count;

static void on_trap(int number, siginfo_t *cause, void *context) {
    greg_t *next = &((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP];
    for (struct module *each = modules; cause->si_code > 0 && each < modules + module_count; each++) {
        size_t at = (uint8_t *)*next - 1 - each->code;
        if (at >= each->size || each->original[at] == BREAKPOINT) continue;
        size_t slot = __atomic_fetch_add(&hit_count, 1, __ATOMIC_RELAXED);
        if (slot < MOST_HITS) hits[slot] = each->position + at;
        each->code[at] = each->original[at];
        --*next;
        return;
    }
    signal(number, SIG_DFL);
    raise(number);
}

static void *mapped(const char *path, size_t position, size_t size, int access) {
    int file = open(path, O_RDONLY);
    if (file < 0) return MAP_FAILED;
    void *memory = mmap(NULL, size, access, MAP_PRIVATE, file, position);
    int error = errno;
    close(file);
    errno = error;
    return memory;
}

/* Swaps a loaded library's code for its part of the image. Returns 0, an errno, or -1 if it is not loaded. */
int overlay(const char *library, size_t address, size_t offset, size_t size, const char *image, size_t position) {
    struct link_map *loaded;
    void *handle = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
    if (!handle || dlinfo(handle, RTLD_DI_LINKMAP, &loaded)) return -1;
    if (module_count == MOST_MODULES) return ENOSPC;
    struct module module = {(uint8_t *)loaded->l_addr + address, mapped(library, offset, size, PROT_READ), size, position};
    if (module.original == MAP_FAILED) return errno;
    void *copy = mapped(image, position, size, PROT_READ | PROT_WRITE | PROT_EXEC);
    if (copy == MAP_FAILED) return errno;
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL);
    modules[module_count++] = module;
    return mremap(copy, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, module.code) == MAP_FAILED ? errno : 0;
}

/* Returns how many hits there are, and forgets them. The pages that they changed follow the image again. */
size_t rewind_hits(void) {
    size_t count = hit_count < MOST_HITS ? hit_count : MOST_HITS;
    for (struct module *each = modules; each < modules + module_count; each++)
        for (size_t slot = 0, last = SIZE_MAX; slot < count; slot++) {
            size_t page = (hits[slot] - each->position) / PAGE;
            if (page < each->size / PAGE && page != last) madvise(each->code + (last = page) * PAGE, PAGE, MADV_DONTNEED);
        }
    hit_count = 0;
    return count;
}
