/* Linked into every instrumented binary. gcov's dump and reset functions are hidden inside each one, so this hands
 * them to the hub. Outside a run there is no hub, and the binary behaves like any other built with --coverage. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

typedef void (*action)(void);

extern void __gcov_dump(void);
extern void __gcov_reset(void);
extern void __real__exit(int status) __attribute__((noreturn));

static void *hub;

static void flush(void) {
    if (hub) ((action)dlsym(hub, "kernlane_flush"))();
}

/* Before the binary's own constructors, and after its own destructors. */
__attribute__((constructor(101))) static void join(void) {
    const char *path = getenv("KERNLANE_GCOV_HUB");
    hub = path ? dlopen(path, RTLD_NOW | RTLD_NODELETE) : NULL;
    if (hub) ((void (*)(action, action))dlsym(hub, "kernlane_join"))(__gcov_dump, __gcov_reset);
}

__attribute__((destructor(101))) static void leave(void) {
    flush();
    if (hub) ((void (*)(action))dlsym(hub, "kernlane_leave"))(__gcov_dump);
}

/* The linker's --wrap sends the binary's calls to _exit here, since _exit runs no destructor. */
__attribute__((visibility("hidden"), noreturn)) void __wrap__exit(int status) {
    flush();
    __real__exit(status);
}

/* nvcc's start-up code registers the device code of each source with the CUDA runtime, and then its kernels. The hub is
 * told of the first kernel of each, through which the module and its probes can be found. The declarations follow the
 * toolkit's crt/host_runtime.h and fatbinary_section.h, and are weak for a binary that has no CUDA. */
struct fatbin_wrapper {
    int magic, version;
    const void *fatbin;
};

extern __attribute__((weak)) void **__real___cudaRegisterFatBinary(struct fatbin_wrapper *wrapper);
extern __attribute__((weak)) void __real___cudaRegisterFunction(void **, const char *, char *, const char *, int,
                                                                void *, void *, void *, void *, int *);
extern __attribute__((weak)) int cudaGetFuncBySymbol(void **function, const void *kernel), cudaGetLastError(void);

static const void *registering;

/* Null if the current device can't run it. */
static void *function_of(const void *kernel) {
    void *function;
    if (!cudaGetFuncBySymbol(&function, kernel)) return function;
    cudaGetLastError(); /* Or the project's next check would find this error. */
    return NULL;
}

__attribute__((visibility("hidden"))) void **__wrap___cudaRegisterFatBinary(struct fatbin_wrapper *wrapper) {
    registering = wrapper->fatbin;
    return __real___cudaRegisterFatBinary(wrapper);
}

__attribute__((visibility("hidden"))) void __wrap___cudaRegisterFunction(
    void **handle, const char *kernel, char *code, const char *name, int threads, void *thread, void *block,
    void *block_size, void *grid_size, int *warp_size) {
    typedef void (*adder)(action, const void *, const void *, void *(*)(const void *));
    __real___cudaRegisterFunction(handle, kernel, code, name, threads, thread, block, block_size, grid_size, warp_size);
    if (hub && registering && cudaGetFuncBySymbol) {
        ((adder)dlsym(hub, "kernlane_add_fatbin"))(__gcov_dump, registering, kernel, function_of);
    }
    registering = NULL;
}
