#include "job/chore.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/process.h"
#include "job/options.h"

#define PAGE 4096

static int open_data(int flags, uint64_t *size) {
    if (!options.data)
        fail(EXIT_USAGE, "this chore needs --data");
    int file = open(options.data, O_RDONLY | flags);
    must(file, "open --data");
    *size = (uint64_t)lseek(file, 0, SEEK_END);
    return file;
}

static volatile const char *map(int file, uint64_t size) {
    void *data = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    must(data == MAP_FAILED ? -1 : 0, "map a file");
    return data;
}

NAMED void tokenize_batch(uint64_t micros) {
    burn(micros * US);
}

NAMED void back_off(uint64_t micros) {
    sleep_until(now() + micros * US);
}

NAMED void read_shard(uint64_t micros) {
    enum { BLOCK = 1 << 20 };
    static _Thread_local uint64_t size, next;
    static _Thread_local int file;
    static _Thread_local void *block;
    if (!block) {
        file = open_data(O_DIRECT, &size);
        block = aligned_alloc(PAGE, BLOCK);
    }
    for (uint64_t end = now() + micros * US; now() < end; next = (next + 7 * BLOCK) % size)
        must(pread(file, block, BLOCK, (off_t)next), "read --data");
}

// Each page is dropped again, so that none is ever in the page cache.
NAMED void sample_mapped_rows(uint64_t micros) {
    uint64_t size;
    int file = open_data(0, &size);
    must(-posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), "drop cached pages");
    volatile const char *data = map(file, size);
    must(madvise((void *)data, size, MADV_RANDOM), "advise");
    for (uint64_t end = now() + micros * US; now() < end;)
        (void)data[(uint64_t)random() % (size / PAGE) * PAGE];
    munmap((void *)data, size);
    close(file);
}

// The peer is told how long to take.
NAMED void fetch_remote(uint64_t micros) {
    static _Thread_local int peer;
    if (!peer) {
        struct sockaddr_in address = {.sin_family = AF_INET,
                                      .sin_port = htons((uint16_t)options.port),
                                      .sin_addr = {htonl(INADDR_LOOPBACK)}};
        must(peer = socket(AF_INET, SOCK_STREAM, 0), "make a socket");
        must(connect(peer, (struct sockaddr *)&address, sizeof address), "connect to --port");
    }
    must(send(peer, &micros, sizeof micros, 0), "send");
    must(recv(peer, &micros, 1, 0), "receive");
}

// Goes round the file, which costs next to nothing while all of it stays in memory.
NAMED void scan_cache(uint64_t pages) {
    static _Thread_local volatile const char *data;
    static _Thread_local uint64_t size, next;
    if (!data) {
        int file = open_data(0, &size);
        // A cgroup is charged for the pages that it reads in itself.
        must(-posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED), "drop cached pages");
        data = map(file, size);
        pages = size / PAGE;
    }
    for (; pages > 0; pages--, next = (next + PAGE) % size)
        (void)data[next];
}

// A shared mapping with nothing behind it, as when /dev/shm is full.
NAMED void share_batch(uint64_t unused) {
    (void)unused;
    must(setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0}), "turn off core dumps");
    (void)*map(memfd_create("batch", 0), PAGE);
}

void do_chores(const struct chores *chores) {
    static void (*const functions[CHORE_COUNT])(uint64_t) = {
        tokenize_batch, back_off, read_shard, sample_mapped_rows, fetch_remote, scan_cache, share_batch};
    for (int chore = 0; chore < CHORE_COUNT; chore++)
        if (chores->amounts[chore])
            functions[chore](chores->amounts[chore]);
}

void hoard_memory(void) {
    // Enough for any limit that a test sets, and no danger to a host without one.
    enum { BLOCK = 16 << 20, MOST = 32 };
    static void *volatile latest;
    for (int block = 0; block < MOST; block++)
        if ((latest = malloc(BLOCK)))
            memset(latest, 1, BLOCK);
}
