/* A stand-in for the CUDA runtime, on the stand-in driver. Compile it into a library in place of libcudart.
 *
 * Each source's device code is one module, which is loaded at its first use. Kernels start with cudaLaunchKernel.
 */
#include <stddef.h>

#define MAX_KERNELS 16

typedef struct {
  unsigned x, y, z;
} dim3;

int cuInit(unsigned), cuDevicePrimaryCtxRetain(void **, int), cuCtxPushCurrent_v2(void *), cuCtxSynchronize(void);
int cuModuleLoadData(void **, const char *);
int cuLaunchKernel(void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, void *, void **, void **);

static void *modules[MAX_KERNELS];
static struct {
  const void *stub;
  void **module;
} kernels[MAX_KERNELS];
static int module_count, kernel_count;

void **__cudaRegisterFatBinary(void) { return &modules[module_count++]; }

void __cudaRegisterFunction(void **module, const void *stub) {
  kernels[kernel_count].stub = stub;
  kernels[kernel_count++].module = module;
}

int cudaGetFuncBySymbol(void **function, const void *stub) {
  int i = 0;
  while (kernels[i].stub != stub) i++;
  const int error = *kernels[i].module ? 0 : cuModuleLoadData(kernels[i].module, ".version");
  *function = *kernels[i].module;
  return error;
}

int cudaLaunchKernel(const void *stub, dim3 grid, dim3 block, void **parameters) {
  static void *context;
  void *function;
  if (!context && (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxPushCurrent_v2(context))) return 1;
  return cudaGetFuncBySymbol(&function, stub) ||
         cuLaunchKernel(function, grid.x, 1, 1, block.x, 1, 1, 0, NULL, parameters, NULL);
}

int cudaDeviceSynchronize(void) { return cuCtxSynchronize(); }
int cudaGetLastError(void) { return 0; }

/* nvcc's own code refers to these. */
void __cudaRegisterFatBinaryEnd(void) {}
void __cudaUnregisterFatBinary(void) {}
void __cudaInitModule(void) {}
void __cudaPopCallConfiguration(void) {}
void __cudaGetKernel(void) {}
void __cudaLaunchKernel(void) {}
