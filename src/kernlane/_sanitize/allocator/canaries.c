/* Fills a tensor and its surroundings with a pattern, and has the device say what became of that.
 *
 * A check is a small kernel in the tensor's own stream, so nothing waits for it. It writes to host memory, which
 * can still be read after a fault. The first check that never ran then shows which tensors the faulting kernel had.
 */
#include <string.h>

#define SLOTS 4096
#define MAX_FINDINGS 256
enum { PORTABLE = 1, MAPPED = 2 };
enum { BEFORE, AFTER, UNWRITTEN, SUSPECT, DONE = SUSPECT, MARKS };

typedef struct { int kind; size_t size; const char *site; uint64_t number; } Finding;

Finding kernlane_findings[MAX_FINDINGS];
int kernlane_finding_count;
const char *kernlane_check_ptx;

static volatile uint8_t marks[SLOTS][MARKS] __attribute__((aligned(65536)));
static Tensor checked[SLOTS];
static uint64_t queued, read_so_far, first_lost = UINT64_MAX;

/* A NaN in each floating type of 16 bits or more. It varies, so that copying one canary over another shows. */
static uint32_t pattern_of(const Tensor *tensor) { return (0xFFF1 + tensor->number % 14) * 0x10001; }

static uint32_t bytes_after(const Tensor *tensor) {
  const size_t room = tensor->block->base + tensor->block->capacity - (tensor->start + tensor->size);
  return room < CANARY_BYTES ? room : CANARY_BYTES;
}

static struct { Handle kernel; Address marks; } devices[MAX_DEVICES];

static int load_the_check(int device) {
  static bool is_registered;
  Handle module;
  int error = is_registered ? 0 : cuMemHostRegister_v2((void *)marks, sizeof marks, PORTABLE | MAPPED);
  is_registered = !error;
  if (!error) error = cuMemHostGetDevicePointer_v2(&devices[device].marks, (void *)marks, 0);
  if (!error) error = cuModuleLoadData(&module, kernlane_check_ptx);
  return error ? error : cuModuleGetFunction(&devices[device].kernel, module, "kernlane_check_canaries");
}

int poison(Tensor *tensor) {
  const int error = devices[tensor->block->device].kernel ? 0 : load_the_check(tensor->block->device);
  const size_t bytes = CANARY_BYTES + tensor->size + bytes_after(tensor);
  tensor->checks_before = queued;
  if (error) return error;
  return cuMemsetD16Async(tensor->start - CANARY_BYTES, pattern_of(tensor), (bytes + 1) / 2, tensor->block->stream);
}

static bool is_about(const Finding *finding, int kind, const Tensor *tensor) {
  return finding->kind == kind && finding->site == tensor->site && finding->size == tensor->size;
}

/* Tensors of one site and size count once. Stray writes fail a test, so mere hints may not crowd them out. */
static void find(int kind, const Tensor *tensor) {
  Finding *finding = kernlane_findings, *end = kernlane_findings + kernlane_finding_count;
  while (finding < end && !is_about(finding, kind, tensor)) finding++;
  if (finding < end) {
    if (finding->number < tensor->number) finding->number = tensor->number;
  } else if (kernlane_finding_count < (kind == UNWRITTEN ? MAX_FINDINGS / 4 : MAX_FINDINGS)) {
    kernlane_findings[kernlane_finding_count++] = (Finding){kind, tensor->size, tensor->site, tensor->number};
  }
}

static void read_next_check(void) {
  const size_t slot = read_so_far % SLOTS;
  for (int kind = BEFORE; kind < SUSPECT; kind++) {
    if (marks[slot][kind]) find(kind, &checked[slot]);
  }
  if (!marks[slot][DONE] && first_lost > read_so_far) first_lost = read_so_far;
  if (!marks[slot][DONE] && checked[slot].checks_before <= first_lost) find(SUSPECT, &checked[slot]);
  read_so_far++;
}

/* Call it once every device has finished. */
void read_checks(void) {
  while (read_so_far < queued) read_next_check();
  first_lost = UINT64_MAX;
}

void queue_check(const Tensor *tensor, Handle stream) {
  const size_t slot = queued % SLOTS;
  if (queued - read_so_far == SLOTS) {
    if (!marks[slot][DONE]) wait_for_every_device();
    read_next_check();
  }
  queued++;
  checked[slot] = *tensor;
  memset((void *)marks[slot], 0, MARKS);
  Address start = tensor->start, own_marks = devices[tensor->block->device].marks + slot * MARKS;
  uint64_t size = tensor->size;
  uint32_t after = bytes_after(tensor), pattern = pattern_of(tensor);
  void *parameters[] = {&start, &size, &after, &pattern, &own_marks};
  /* If this fails, the mark stays unset, and that is reported. */
  cuLaunchKernel(devices[tensor->block->device].kernel, 1, 1, 1, CANARY_BYTES, 1, 1, 0, stream, parameters, NULL);
}
