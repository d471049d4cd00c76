/* One copy in each process, which knows all of its instrumented binaries and writes their counts on request.
 *
 * Each flush goes to a new folder under $KERNLANE_COVERAGE/gcda, named *.part until it is whole and *.done after.
 * A kill can therefore cost the flush under way, but can't damage an earlier one. */
#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

typedef void (*action)(void);

/* The device code of one CUDA source. _kernels/cuda/fatbins.py reads these. */
struct fatbin {
    const void *start, *kernel;
    void *(*function_of)(const void *kernel);
    action owner;
    struct fatbin *next;
};

struct member {
    action dump, reset;
    struct member *next;
};

struct fatbin *kernlane_fatbins;
static struct member *members;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static char root[PATH_MAX / 2];
static char prefix[PATH_MAX]; /* The environment points into this, and gcov reads it at each dump. */

static void dump_into(const char *folder) {
    snprintf(prefix, sizeof prefix, "GCOV_PREFIX=%s/gcda/%s", root, folder);
    putenv(prefix);
}

static void flush_locked(void) {
    char name[96], part[PATH_MAX], done[PATH_MAX];
    const char *owner = getenv("KERNLANE_COVERAGE_OWNER"); /* Which test the counts are of. */
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    snprintf(name, sizeof name, "%d-%lld-%ld-%.16s.part", getpid(), (long long)now.tv_sec, now.tv_nsec,
             owner ? owner : "");
    dump_into(name);
    for (struct member *member = members; member; member = member->next) {
        member->dump();
        member->reset();
    }
    dump_into("direct"); /* For the dumps that gcov makes by itself, as before an exec. */
    snprintf(part, sizeof part, "%s/gcda/%s", root, name);
    snprintf(done, sizeof done, "%s/gcda/%s.done", root, name);
    rename(part, done); /* If this fails, the merge names the folder as unfinished. */
}

void kernlane_flush(void) {
    sigset_t term, before;
    sigemptyset(&term);
    sigaddset(&term, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &term, &before);
    pthread_mutex_lock(&lock);
    if (members) flush_locked();
    pthread_mutex_unlock(&lock);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Best effort: a dump allocates, so it may hang in a handler. The alarm then ends the process anyway. */
static void flush_and_die(int number) {
    signal(SIGALRM, SIG_DFL);
    alarm(2);
    kernlane_flush();
    signal(number, SIG_DFL);
    raise(number);
}

void kernlane_join(action dump, action reset) {
    struct member *member = malloc(sizeof *member);
    if (!member) abort();
    pthread_mutex_lock(&lock);
    *member = (struct member){dump, reset, members};
    members = member;
    pthread_mutex_unlock(&lock);
}

void kernlane_leave(action dump) {
    pthread_mutex_lock(&lock);
    for (struct member **link = &members; *link; link = &(*link)->next) {
        if ((*link)->dump == dump) {
            struct member *gone = *link;
            *link = gone->next;
            free(gone);
            break;
        }
    }
    for (struct fatbin *each = kernlane_fatbins; each; each = each->next) {
        if (each->owner == dump) each->start = NULL;
    }
    pthread_mutex_unlock(&lock);
}

void kernlane_add_fatbin(action owner, const void *start, const void *kernel, void *(*function_of)(const void *)) {
    struct fatbin *fatbin = malloc(sizeof *fatbin);
    if (!fatbin) abort();
    pthread_mutex_lock(&lock);
    *fatbin = (struct fatbin){start, kernel, function_of, owner, kernlane_fatbins};
    kernlane_fatbins = fatbin;
    pthread_mutex_unlock(&lock);
}

/* The parent will write the counts so far, so the child starts from none. */
static void start_child(void) {
    pthread_mutex_init(&lock, NULL);
    for (struct member *member = members; member; member = member->next) member->reset();
}

__attribute__((constructor)) static void start(void) {
    const char *folder = getenv("KERNLANE_COVERAGE");
    struct sigaction current;
    snprintf(root, sizeof root, "%s", folder ? folder : ".");
    pthread_atfork(NULL, NULL, start_child);
    if (!sigaction(SIGTERM, NULL, &current) && current.sa_handler == SIG_DFL) signal(SIGTERM, flush_and_die);
}
