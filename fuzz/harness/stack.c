/* Writes a dying worker's native stack to its log, one frame a line. SIGUSR1 asks a stuck worker to die so. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <ucontext.h>
#include <unistd.h>
#include <unwind.h>

enum { MOST_FRAMES = 64 };

extern void __sanitizer_set_death_callback(void (*)(void)) __attribute__((weak));

/* An overflow leaves no room on the thread's own stack. */
static char spare_stack[1 << 17];
static volatile sig_atomic_t first_signal;

struct walk {
    int left;
    int in_handler;
};

static _Unwind_Reason_Code write_frame(struct _Unwind_Context *context, void *state) {
    struct walk *walk = state;
    int interrupted = 0;
    Dl_info found;
    char line[4096];
    char *address = (char *)_Unwind_GetIPInfo(context, &interrupted);
    /* A return address can belong to the next line, or to the next function. */
    address -= !interrupted;
    walk->in_handler &= !interrupted;
    if (walk->in_handler || !dladdr(address, &found)) return _URC_NO_REASON;
    int size = snprintf(line, sizeof line, "\nortfuzz: frame %tx %.500s %.3000s\n", address - (char *)found.dli_fbase,
                        found.dli_sname ? found.dli_sname : "?", found.dli_fname);
    return write(2, line, size) > 0 && --walk->left ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void write_stack(void) {
    _Unwind_Backtrace(write_frame, &(struct walk){MOST_FRAMES, first_signal != 0});
}

static void on_signal(int number, siginfo_t *cause, void *context) {
    /* Walking a damaged stack can fault again. The process still dies of its first signal. */
    if (!first_signal) {
        first_signal = number;
#ifdef __x86_64__
        /* After a call through a bad pointer there is no code to unwind, so the walk starts at the caller. */
        greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
        if (number == SIGSEGV && cause->si_addr == (void *)registers[REG_RIP]) {
            registers[REG_RIP] = *(greg_t *)registers[REG_RSP] - 1;
            registers[REG_RSP] += sizeof(greg_t);
        }
#endif
        write_stack();
    }
    signal(first_signal, SIG_DFL);
    raise(first_signal);
}

__attribute__((constructor)) static void install(void) {
    static const int numbers[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGUSR1};
    struct sigaction ours = {.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO | SA_ONSTACK | SA_NODEFER}, before;
    sigaltstack(&(stack_t){.ss_sp = spare_stack, .ss_size = sizeof spare_stack}, NULL);
    for (size_t at = 0; at < sizeof numbers / sizeof *numbers; at++)
        /* A sanitizer keeps its own handlers, and calls us when it has written its report. */
        if (!sigaction(numbers[at], NULL, &before) && before.sa_handler == SIG_DFL) sigaction(numbers[at], &ours, NULL);
    if (__sanitizer_set_death_callback) __sanitizer_set_death_callback(write_stack);
}
