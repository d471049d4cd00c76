/* The functions that torch's pluggable allocator calls.
 *
 * With `kernlane_guards`, a tensor lies at the end of its block, which unmapped addresses follow:
 *
 *     | spare | canary | tensor | up to 15 bytes of canary | unmapped
 *
 * Without it, each tensor is an allocation of exactly its size, which is what compute-sanitizer can check.
 */
#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>

#define ALIGNMENT 16
#define SHARE_TO_SPARE 64 /* A process may waste this part of a card, and keep as much again idle. */
enum { RELAXED_CAPTURE = 2 };
_Noreturn void throw_runtime_error(const char *) __asm__("_ZSt21__throw_runtime_errorPKc");

bool kernlane_guards;
Statistic kernlane_statistics[MAX_DEVICES][STATISTICS];
struct { uint64_t tensors, unfenced, in_graphs; } kernlane_tally;

/* Recursive, since a driver error calls into Python, whose collector may free a tensor. */
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static struct { Handle context; size_t to_spare, wasted; } devices[MAX_DEVICES];
static void *live;
static Tensor *freed;
static unsigned capture, captures, graphs;

void account(int device, int statistic, int64_t change) {
  Statistic *own = &kernlane_statistics[device][statistic];
  own->current += change;
  if (own->current > own->peak) own->peak = own->current;
  if (change > 0) own->allocated += change; else own->freed -= change;
}

static void account_for(const Tensor *tensor, int sign) {
  const Block *block = tensor->block;
  account(block->device, ALLOCATIONS, sign);
  account(block->device, REQUESTED, sign * (int64_t)tensor->size);
  account(block->device, ALLOCATED, sign * (int64_t)round_up(tensor->size, TORCHS_UNIT));
  if (block->fenced) devices[block->device].wasted += sign * (int64_t)(block->capacity - tensor->size);
}

/* A tensor can be freed on any thread, whichever device is current there. */
static int enter(int device) {
  if (!devices[device].context) {
    int error = cuDeviceTotalMem_v2(&devices[device].to_spare, device);
    if (error || (error = cuDevicePrimaryCtxRetain(&devices[device].context, device))) return error;
    devices[device].to_spare /= SHARE_TO_SPARE;
  }
  return cuCtxPushCurrent_v2(devices[device].context);
}

static void leave(void) { cuCtxPopCurrent_v2(&(Handle){0}); }

static void on_every_device(void (*action)(int device)) {
  for (int device = 0; device < MAX_DEVICES; device++) {
    if (!devices[device].context || enter(device)) continue;
    action(device);
    leave();
  }
}

static void wait_for(int device) { (void)device, cuCtxSynchronize(); }
void wait_for_every_device(void) { on_every_device(wait_for); }
static void release_idle(int device) { release_idle_blocks(device, !graphs); }
static int by_start(const void *a, const void *b) {
  const Address first = ((const Tensor *)a)->start, second = ((const Tensor *)b)->start;
  return (first > second) - (first < second);
}

/* Takes back what has been freed. Calling the driver as a tensor is freed would be unsafe: Python may be unwinding,
 * and would lose its exception if the driver logged an error to it. In a capture, a check would join the graph. */
static void take_back_freed(void) {
  for (Tensor *tensor; !capture && (tensor = freed); free(tensor)) {
    Block *block = tensor->block;
    freed = tensor->next;
    if (enter(block->device)) continue; /* As in a fork. */
    if (tensor->is_shared_by_streams || !kernlane_guards) cuCtxSynchronize();
    if (kernlane_guards) queue_check(tensor, block->stream);
    (kernlane_guards ? keep_block : release_block)(block);
    leave();
  }
}

/* Allocating */

/* A small tensor takes a whole page to fence, so once enough is wasted it gets only canaries. */
static Block block_for(size_t size, int device, Handle stream) {
  Block block = {.capacity = size, .device = device, .stream = stream, .capture = capture};
  if (!kernlane_guards || capture) return block;
  const size_t page = page_bytes(device);
  block.fenced = page && (size >= page || devices[device].wasted + page <= devices[device].to_spare);
  block.capacity = round_up(size + (block.fenced ? CANARY_BYTES : 2 * CANARY_BYTES), block.fenced ? page : TORCHS_UNIT);
  return block;
}

static int place(Tensor *tensor, int device, Handle stream) {
  const Block wanted = block_for(tensor->size, device, stream);
  const int64_t reserved = kernlane_statistics[device][RESERVED].current;
  int error = take_block(wanted, &tensor->block);
  const bool has_grown = kernlane_statistics[device][RESERVED].current > reserved;
  const size_t may_idle = devices[device].to_spare + kernlane_statistics[device][ALLOCATED].current;
  if (!capture && (error == OUT_OF_MEMORY || (has_grown && idle_bytes(device) > may_idle))) release_idle(device);
  if (error == OUT_OF_MEMORY) error = take_block(wanted, &tensor->block);
  if (error) return error;

  const Block *block = tensor->block;
  tensor->number = kernlane_tally.tensors++;
  tensor->has_canaries = kernlane_guards && !capture;
  tensor->start = block->base + CANARY_BYTES * tensor->has_canaries;
  if (block->fenced) tensor->start = block->base + block->capacity - round_up(tensor->size, ALIGNMENT);
  kernlane_tally.in_graphs += capture != 0;
  kernlane_tally.unfenced += tensor->has_canaries && !block->fenced;
  if (!tensor->has_canaries || !(error = poison(tensor))) return 0;
  if (error == cuCtxSynchronize()) return 0; /* An earlier kernel has ruined the context, as torch will soon say. */
  keep_block(tensor->block);
  return error;
}

/* torch takes no null for a failure, so this throws as its own allocator would, and in its words. */
static _Noreturn void fail(int error, size_t size) {
  const char *cause = "unknown error";
  char text[256];
  cuGetErrorString(error, &cause);
  const char *form = error == OUT_OF_MEMORY ? "CUDA %s. Tried to allocate %zu bytes" : "CUDA error: %s, allocating %zu bytes";
  snprintf(text, sizeof text, form, cause, size);
  throw_runtime_error(text);
}

void *kernlane_allocate(size_t size, int device, Handle stream) {
  if (!size) return NULL;
  Tensor tensor = {.size = size, .site = kernlane_guards ? python_site() : ""};
  int mode = RELAXED_CAPTURE; /* Or the driver would refuse to allocate while a graph is captured. */
  pthread_mutex_lock(&lock);
  take_back_freed();
  int error = enter(device);
  if (!error) {
    cuThreadExchangeStreamCaptureMode(&mode);
    error = place(&tensor, device, stream);
    cuThreadExchangeStreamCaptureMode(&mode);
    leave();
  }
  if (!error) {
    Tensor *kept = malloc(sizeof tensor);
    *kept = tensor;
    tsearch(kept, &live, by_start);
    account_for(kept, 1);
  }
  pthread_mutex_unlock(&lock);
  if (error) fail(error, size);
  return (void *)tensor.start;
}

/* Freeing */

void kernlane_free(void *start, size_t size, int device, Handle stream) {
  (void)size, (void)device, (void)stream;
  pthread_mutex_lock(&lock);
  Tensor **found = tfind(&(Tensor){.start = (Address)start}, &live, by_start), *tensor = found ? *found : NULL;
  if (tensor) {
    tdelete(tensor, &live, by_start);
    account_for(tensor, -1);
    if (tensor->block->capture) {
      keep_block(tensor->block);
      free(tensor);
    } else {
      tensor->next = freed;
      freed = tensor;
    }
  }
  pthread_mutex_unlock(&lock);
}

void kernlane_record_stream(void *start, Handle stream) {
  pthread_mutex_lock(&lock);
  Tensor **found = tfind(&(Tensor){.start = (Address)start}, &live, by_start);
  if (found && (*found)->block->stream != stream) (*found)->is_shared_by_streams = true;
  pthread_mutex_unlock(&lock);
}

void kernlane_empty_cache(void) {
  pthread_mutex_lock(&lock);
  take_back_freed();
  if (!capture) on_every_device(release_idle);
  pthread_mutex_unlock(&lock);
}

/* Graphs. A graph replays with the addresses that it captured, so those stay its own until no graph is left. */

void kernlane_begin_capture(void) {
  pthread_mutex_lock(&lock);
  capture = ++captures;
  graphs++;
  pthread_mutex_unlock(&lock);
}

void kernlane_end_capture(void) {
  pthread_mutex_lock(&lock);
  capture = 0;
  pthread_mutex_unlock(&lock);
}

void kernlane_release_graph(void) {
  pthread_mutex_lock(&lock);
  graphs -= graphs > 0;
  pthread_mutex_unlock(&lock);
}

/* After a test */

/* Checking during the walk would be unsafe, since a driver error can lead to a tensor's being freed. */
static Tensor *copies;

static void copy_live(const void *node, VISIT visit, int depth) {
  const Tensor *tensor = *(Tensor *const *)node;
  (void)depth;
  if ((visit != postorder && visit != leaf) || !tensor->has_canaries) return;
  Tensor *copy = malloc(sizeof *copy);
  *copy = *tensor;
  copy->next = copies;
  copies = copy;
}

static void check_live(void) {
  twalk(live, copy_live);
  for (Tensor *copy; (copy = copies); free(copy)) {
    copies = copy->next;
    if (enter(copy->block->device)) continue;
    queue_check(copy, NULL);
    leave();
  }
}

/* Checks the tensors that still live too, and brings `kernlane_findings` up to date. */
void kernlane_inspect(void) {
  pthread_mutex_lock(&lock);
  capture = 0; /* torch does not end one that has failed. */
  take_back_freed();
  wait_for_every_device();
  check_live();
  wait_for_every_device();
  read_checks();
  pthread_mutex_unlock(&lock);
}
