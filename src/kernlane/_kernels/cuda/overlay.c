/* Preloaded into a coverage build. Where nvcc has the preprocessor read device code, a source that has a copy with
 * probes opens as that copy. Every other process, and the host's half of each source, sees the project as it is.
 *
 * The copy of csrc/a.cu is $KERNLANE_OVERLAY/csrc/a.cu/CRC, where CRC is that of the original. So it serves wherever
 * the build has put the file, and never for one that the build has patched. */
#define _GNU_SOURCE
#undef _FORTIFY_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *overlay;

__attribute__((constructor)) static void start(int count, char **words) {
    const int is_fatbinary = count && !strcmp(basename(words[0]), "fatbinary");
    for (int i = 0; i < count; i++) {
        const char *word = words[i] + (strncmp(words[i], "-D", 2) ? 0 : 2);
        if (!strncmp(word, "__CUDA_ARCH__=", strlen("__CUDA_ARCH__="))) overlay = getenv("KERNLANE_OVERLAY");
        /* Probes are found by their names, and in CUDA 12.4 this option wins over a later -compress=false. */
        if (is_fatbinary && !strcmp(word + strspn(word, "-"), "compress-all")) {
            words[i] = strdup("-compress=false"); /* fatbinary writes to its arguments. */
        }
    }
}

static unsigned crc32_of(int file) {
    unsigned char block[4096];
    unsigned crc = ~0u;
    ssize_t size;
    for (off_t at = 0; (size = pread(file, block, sizeof block, at)) > 0; at += size) {
        for (ssize_t i = 0; i < size; i++) {
            crc ^= block[i];
            for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0xEDB88320 : 0);
        }
    }
    return ~crc;
}

static int copy_or_else(int file, const char *path, int flags) {
    char real[PATH_MAX], copy[2 * PATH_MAX + 16];
    if (!realpath(path, real)) return file;
    for (const char *name = real; name; name = strchr(name + 1, '/')) {
        const int length = snprintf(copy, 2 * PATH_MAX, "%s%s/", overlay, name);
        if (length >= 2 * PATH_MAX || access(copy, F_OK)) continue;
        sprintf(copy + length, "%08x", crc32_of(file));
        const int probed = openat(AT_FDCWD, copy, flags);
        if (probed < 0) continue;
        close(file);
        return probed;
    }
    return file;
}

#define INTERPOSE(name)                                                                                 \
    int name(const char *path, int flags, ...) {                                                        \
        va_list rest;                                                                                   \
        va_start(rest, flags);                                                                          \
        const mode_t mode = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0; \
        va_end(rest);                                                                                   \
        const int file = ((int (*)(const char *, int, ...))dlsym(RTLD_NEXT, #name))(path, flags, mode); \
        return overlay && file >= 0 && (flags & O_ACCMODE) == O_RDONLY ? copy_or_else(file, path, flags) : file; \
    }

INTERPOSE(open)
INTERPOSE(open64)
