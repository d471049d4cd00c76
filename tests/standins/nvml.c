/* A stand-in for libnvidia-ml.so.1: STANDIN_CUDA_DEVICES GPUs (2 by default) of 16 GiB, whose UUIDs are all a, all b,
 * and so on.
 *
 * - STANDIN_NVML_ERROR makes it fail to start with that code, as a broken driver does.
 * - STANDIN_MIG gives each GPU one MIG instance, and STANDIN_COMPUTE_MODE sets NVML's compute mode.
 * - STANDIN_CAPABILITY is the first GPU's, and STANDIN_LATER_CAPABILITY that of the rest: 90 by default.
 * - STANDIN_UNIFIED makes it refuse to tell the memory, and STANDIN_FIRST_DENIED refuses the first GPU's handle.
 * - The file STANDIN_USAGE_FILE may hold "PID MIB": one process that uses that much of every GPU.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };

typedef struct {
  unsigned version;
  unsigned long long total, reserved, free, used;
} Memory;

typedef struct {
  unsigned pid;
  unsigned long long used;
  unsigned gpu_instance, compute_instance;
} Process;

static int setting(const char *name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static const char *prefix(void) { return setting("STANDIN_MIG", 0) ? "MIG-" : "GPU-"; }

static Process user(void) {
  Process process = {0};
  FILE *file = getenv("STANDIN_USAGE_FILE") ? fopen(getenv("STANDIN_USAGE_FILE"), "r") : NULL;
  if (file && fscanf(file, "%u %llu", &process.pid, &process.used) == 2) process.used <<= 20;
  if (file) fclose(file);
  return process;
}

int nvmlInitWithFlags(unsigned flags) { return flags ? INVALID_ARGUMENT : setting("STANDIN_NVML_ERROR", SUCCESS); }

int nvmlSystemGetDriverVersion(char *version, unsigned size) {
  snprintf(version, size, "580.0");
  return SUCCESS;
}

int nvmlSystemGetCudaDriverVersion(int *version) {
  *version = 13000;
  return SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
  *count = setting("STANDIN_CUDA_DEVICES", 2);
  return SUCCESS;
}

/* A handle is the letter of its UUID. */
int nvmlDeviceGetHandleByIndex_v2(unsigned index, uintptr_t *handle) {
  *handle = 'a' + index;
  return !index && setting("STANDIN_FIRST_DENIED", 0) ? NO_PERMISSION : SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, uintptr_t *handle) {
  *handle = uuid[4];
  return strncmp(uuid, prefix(), 4) ? NOT_FOUND : SUCCESS;
}

int nvmlDeviceGetUUID(uintptr_t handle, char *uuid, unsigned size) {
  snprintf(uuid, size, "%sxxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx", prefix());
  while ((uuid = strchr(uuid, 'x'))) *uuid = (char)handle;
  return SUCCESS;
}

int nvmlDeviceGetName(uintptr_t handle, char *name, unsigned size) {
  snprintf(name, size, "Stand-in GPU");
  return handle ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetCudaComputeCapability(uintptr_t handle, int *major, int *minor) {
  const int capability = setting(handle == 'a' ? "STANDIN_CAPABILITY" : "STANDIN_LATER_CAPABILITY", 90);
  *major = capability / 10;
  *minor = capability % 10;
  return SUCCESS;
}

int nvmlDeviceGetNumGpuCores(uintptr_t handle, unsigned *cores) {
  *cores = 20 * 128;
  return handle ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMigMode(uintptr_t handle, unsigned *current, unsigned *pending) {
  *current = *pending = setting("STANDIN_MIG", 0);
  return handle ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetComputeMode(uintptr_t handle, unsigned *mode) {
  *mode = setting("STANDIN_COMPUTE_MODE", 0);
  return handle ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetMemoryInfo_v2(uintptr_t handle, Memory *memory) {
  if (setting("STANDIN_UNIFIED", 0)) return NOT_SUPPORTED;
  const unsigned long long gib = handle == 'a' ? 16 : setting("STANDIN_LATER_GIB", 16);
  const unsigned long long total = gib << 30, used = user().used;
  *memory = (Memory){memory->version, total, 0, total - used, used};
  return handle ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetComputeRunningProcesses_v3(uintptr_t handle, unsigned *count, Process *processes) {
  const Process process = user();
  *count = process.used > 0;
  if (*count && !processes) return INSUFFICIENT_SIZE;
  if (*count) *processes = process;
  return handle ? SUCCESS : INVALID_ARGUMENT;
}
