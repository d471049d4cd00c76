/* What the allocator's parts share. It declares the driver's functions itself, so that no toolkit is needed. */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MAX_DEVICES 64
#define CANARY_BYTES 256 /* check.ptx has it too. */
#define TORCHS_UNIT 512  /* torch counts each tensor as a multiple of this. */

typedef uint64_t Address;
typedef void *Handle;
typedef struct { int type, device; } Location;
typedef struct { int type, handle_types; Location location; void *windows; uint64_t flags; } MemoryKind;
typedef struct { Location location; int flags; } Access;
enum { OUT_OF_MEMORY = 2 };

int cuGetErrorString(int, const char **), cuDeviceGetCount(int *), cuDeviceTotalMem_v2(size_t *, int);
int cuDeviceCanAccessPeer(int *, int, int), cuDevicePrimaryCtxRetain(Handle *, int);
int cuCtxPushCurrent_v2(Handle), cuCtxPopCurrent_v2(Handle *), cuCtxSynchronize(void);
int cuThreadExchangeStreamCaptureMode(int *), cuMemAlloc_v2(Address *, size_t), cuMemFree_v2(Address);
int cuMemGetAllocationGranularity(size_t *, const MemoryKind *, int);
int cuMemAddressReserve(Address *, size_t, size_t, Address, uint64_t), cuMemAddressFree(Address, size_t);
int cuMemCreate(uint64_t *, size_t, const MemoryKind *, uint64_t), cuMemRelease(uint64_t);
int cuMemMap(Address, size_t, size_t, uint64_t, uint64_t), cuMemUnmap(Address, size_t);
int cuMemSetAccess(Address, size_t, const Access *, size_t);
int cuMemsetD16Async(Address, unsigned short, size_t, Handle);
int cuMemHostRegister_v2(void *, size_t, unsigned), cuMemHostGetDevicePointer_v2(Address *, void *, unsigned);
int cuModuleLoadData(Handle *, const void *), cuModuleGetFunction(Handle *, Handle, const char *);
int cuLaunchKernel(Handle, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, Handle, void **, void **);

static inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

/* blocks.c: memory from the driver. These work in the device's context. */

typedef struct Block {
  Address base;
  size_t capacity;
  int device;
  Handle stream;    /* Only its own stream gets it again, so earlier work on it has ended by then. */
  unsigned capture; /* If not zero, the number of the capture whose graph uses it. */
  bool fenced;      /* Whether unmapped addresses follow it. */
  struct Block *next;
} Block;

size_t page_bytes(int device);
int take_block(Block wanted, Block **taken);
void keep_block(Block *block);
void release_block(Block *block);
void release_idle_blocks(int device, bool of_graphs_too);
size_t idle_bytes(int device);

/* canaries.c: the patterns around a tensor, and what became of them. */

typedef struct Tensor {
  Address start;
  size_t size;
  const char *site;
  Block *block;
  uint64_t number;        /* In the order of allocation. */
  uint64_t checks_before; /* How many checks had been queued when it was allocated. */
  bool has_canaries, is_shared_by_streams;
  struct Tensor *next;
} Tensor;

int poison(Tensor *tensor);
void queue_check(const Tensor *tensor, Handle stream);
void read_checks(void);

/* sites.c */

const char *python_site(void);

/* allocator.c. library.py mirrors the types that Python reads. */

typedef struct { int64_t current, peak, allocated, freed; } Statistic;
enum { ALLOCATIONS, REQUESTED, ALLOCATED, RESERVED, STATISTICS };

void account(int device, int statistic, int64_t change);
void wait_for_every_device(void);
