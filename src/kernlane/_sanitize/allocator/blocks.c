/* Gets memory from the driver, and keeps it for the next tensor of its size, since mapping is slow. */
#include <stdlib.h>

#define FENCE_BYTES ((size_t)256 << 20)
#define BUCKETS 509
enum { ON_A_DEVICE = 1, PINNED = 1, READ_AND_WRITE = 3 };

static Block *idle[BUCKETS];
static size_t idle_total[MAX_DEVICES];

size_t idle_bytes(int device) { return idle_total[device]; }

size_t page_bytes(int device) {
  static size_t known[MAX_DEVICES];
  const MemoryKind kind = {.type = PINNED, .location = {ON_A_DEVICE, device}};
  if (!known[device]) cuMemGetAllocationGranularity(&known[device], &kind, 0);
  return known[device];
}

/* Enabling peer access does not reach mapped memory, so each peer is let in here. */
static int open_to_peers(const Block *block) {
  Access access[MAX_DEVICES];
  int devices = 0, count = 0;
  cuDeviceGetCount(&devices);
  for (int device = 0; device < devices && device < MAX_DEVICES; device++) {
    int can = device == block->device;
    if (!can) cuDeviceCanAccessPeer(&can, device, block->device);
    if (can) access[count++] = (Access){{ON_A_DEVICE, device}, READ_AND_WRITE};
  }
  return cuMemSetAccess(block->base, block->capacity, access, count);
}

static int map_before_a_fence(Block *block) {
  const MemoryKind kind = {.type = PINNED, .location = {ON_A_DEVICE, block->device}};
  uint64_t memory;
  int error = cuMemCreate(&memory, block->capacity, &kind, 0);
  if (error) return error;
  if (!(error = cuMemAddressReserve(&block->base, block->capacity + FENCE_BYTES, 0, 0, 0))) {
    if (!(error = cuMemMap(block->base, block->capacity, 0, memory, 0)) && (error = open_to_peers(block))) {
      cuMemUnmap(block->base, block->capacity);
    }
    if (error) cuMemAddressFree(block->base, block->capacity + FENCE_BYTES);
  }
  cuMemRelease(memory); /* The mapping holds it from here on. */
  return error;
}

static bool serves(const Block *block, const Block *wanted) {
  return block->capacity == wanted->capacity && block->device == wanted->device && block->stream == wanted->stream &&
         block->capture == wanted->capture && block->fenced == wanted->fenced;
}

int take_block(Block wanted, Block **taken) {
  for (Block **link = &idle[wanted.capacity % BUCKETS]; (*taken = *link); link = &(*link)->next) {
    if (!serves(*taken, &wanted)) continue;
    *link = (*taken)->next;
    idle_total[wanted.device] -= wanted.capacity;
    return 0;
  }
  const int error = wanted.fenced ? map_before_a_fence(&wanted) : cuMemAlloc_v2(&wanted.base, wanted.capacity);
  if (error) return error;
  account(wanted.device, RESERVED, round_up(wanted.capacity, TORCHS_UNIT));
  *(*taken = malloc(sizeof wanted)) = wanted;
  return 0;
}

void keep_block(Block *block) {
  block->next = idle[block->capacity % BUCKETS];
  idle[block->capacity % BUCKETS] = block;
  idle_total[block->device] += block->capacity;
}

/* The device must have finished with it. */
void release_block(Block *block) {
  if (block->fenced) {
    cuMemUnmap(block->base, block->capacity);
    cuMemAddressFree(block->base, block->capacity + FENCE_BYTES);
  } else {
    cuMemFree_v2(block->base);
  }
  account(block->device, RESERVED, -(int64_t)round_up(block->capacity, TORCHS_UNIT));
  free(block);
}

void release_idle_blocks(int device, bool of_graphs_too) {
  if (!idle_total[device] || cuCtxSynchronize()) return;
  for (int bucket = 0; bucket < BUCKETS; bucket++) {
    for (Block **link = &idle[bucket], *block; (block = *link);) {
      if (block->device != device || (block->capture && !of_graphs_too)) {
        link = &block->next;
        continue;
      }
      *link = block->next;
      idle_total[device] -= block->capacity;
      release_block(block);
    }
  }
}
