/* Writes the native stack of a fatal signal, and then lets the signal take its course. backtrace.py reads it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <unwind.h>

enum { DEEPEST = 64 };

static const int fatal[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT};
static struct sigaction earlier[NSIG];
static int output = -1;

/* A line has whether the frame was interrupted by a signal, its offset, its symbol and its file. */
static _Unwind_Reason_Code write_frame(struct _Unwind_Context *context, void *depth) {
    int was_interrupted = 0;
    char *address = (char *)_Unwind_GetIPInfo(context, &was_interrupted), line[1024];
    Dl_info found;
    address -= !was_interrupted; /* A return address may be on the line after the call. */
    if (dladdr(address, &found)) {
        snprintf(line, sizeof line - 1, "native frame %d %#lx %.400s %s", was_interrupted,
                 (unsigned long)(address - (char *)found.dli_fbase), found.dli_sname ? found.dli_sname : "?",
                 found.dli_fname);
        if (write(output, line, strlen(strcat(line, "\n"))) < 0) return _URC_END_OF_STACK;
    }
    return ++*(int *)depth < DEEPEST ? _URC_NO_REASON : _URC_END_OF_STACK;
}

static void write_stack(int number) {
    int depth = 0;
    sigaction(number, &earlier[number], NULL);
    _Unwind_Backtrace(write_frame, &depth);
    raise(number);
}

void kernlane_write_stacks_to(int descriptor) {
    struct sigaction action = {.sa_handler = write_stack, .sa_flags = SA_NODEFER | SA_ONSTACK};
    for (size_t i = 0; output < 0 && i < sizeof fatal / sizeof *fatal; i++) {
        sigaction(fatal[i], &action, &earlier[fatal[i]]);
    }
    output = descriptor;
}
