/* Reads the guest's memory as root, and writes it to the disk, which is a file on the host. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "agent.h"

#define PAGE 4096
#define MAX_PAGES 16
#define PIECE (256 * 1024)
#define WINDOW (4 << 20)
#define LOW_MEMORY (1 << 20)

static uint8_t buffer[PIECE] __attribute__((aligned(PAGE)));

/* Direct, so that the page cache does not fill with copies of what is being read. */
static int open_disk(void)
{
    return open_or_exit("/dev/vda", O_WRONLY | O_DIRECT);
}

static void save(int disk, size_t size, uint64_t offset)
{
    require(pwrite(disk, buffer, size, (off_t)offset) == (ssize_t)size, "writing the disk");
}

/* Whole pages, by words: under emulation that is many times faster than the C library's vectors. */
static bool is_zeros(const uint8_t *pages, size_t size)
{
    const volatile uint64_t *words = (const volatile uint64_t *)pages;
    for (; size; size -= 16 * sizeof *words, words += 16) {
        uint64_t any = 0;
#pragma GCC unroll 16
        for (int i = 0; i < 16; i++)
            any |= words[i];
        if (any)
            return false;
    }
    return true;
}

/* Reads whole pages. The disk starts out as zeros, so only pieces with more in them are saved. */
static void save_pages(int disk, const uint8_t *pages, size_t size, uint64_t offset)
{
    for (size_t at = 0; at < size; at += PIECE) {
        size_t piece = size - at < PIECE ? size - at : PIECE;
        if (!is_zeros(pages + at, piece)) {
            memcpy(buffer, pages + at, piece);
            save(disk, piece, offset + at);
        }
    }
}

static const uint8_t *map(int memory, uint64_t address, size_t size)
{
    const uint8_t *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, memory, (off_t)address);
    require(pages != MAP_FAILED, "mmap");
    return pages;
}

/*
 * read|mmap COUNT BUSY_ADDRESS PAGE...
 * Saves each read that differs from the one before. Prints how many it saved, and how many fell
 * within a transaction; or "refused", if the kernel will not read the very first page.
 */
void poll_pages(char **arguments)
{
    static uint8_t previous[MAX_PAGES * PAGE];
    int memory = open_or_exit("/dev/mem", O_RDONLY), disk = open_disk();
    bool by_mmap = !strcmp(arguments[0], "mmap");
    uint64_t busy_address = strtoull(arguments[2], NULL, 0), addresses[MAX_PAGES];
    const volatile uint8_t *busy = map(memory, busy_address & -PAGE, PAGE) + busy_address % PAGE;
    const uint8_t *mapped[MAX_PAGES];
    size_t pages = 0, saved = 0, hits = 0;
    for (; pages < MAX_PAGES && arguments[3 + pages]; pages++) {
        addresses[pages] = strtoull(arguments[3 + pages], NULL, 0);
        mapped[pages] = map(memory, addresses[pages], PAGE);
    }

    if (!by_mmap && pread(memory, buffer, 1, (off_t)addresses[0]) < 0 && errno == EFAULT) {
        puts("refused");
        return;
    }

    for (long left = atol(arguments[1]); left > 0; left--) {
        bool was_busy = *busy;
        for (size_t i = 0; i < pages; i++) {
            if (by_mmap)
                memcpy(buffer + i * PAGE, mapped[i], PAGE);
            else
                require(pread(memory, buffer + i * PAGE, PAGE, (off_t)addresses[i]) == PAGE,
                        "read of /dev/mem");
        }
        hits += was_busy && *busy;
        if (!saved || memcmp(previous, buffer, pages * PAGE)) {
            save(disk, pages * PAGE, saved++ * pages * PAGE);
            memcpy(previous, buffer, pages * PAGE);
        }
    }
    /* Or a later sweep would find these copies, and seem to work whether or not it does. */
    explicit_bzero(buffer, sizeof buffer);
    explicit_bzero(previous, sizeof previous);
    printf("%zu %zu\n", saved, hits);
}

/*
 * By mmap, which unlike read also reaches memfd_secret pages. Prints where RAM ends.
 * Linux allocates none of those in low memory. To map that, it would wait for the other CPU, which
 * the lab may be holding in mid-operation.
 */
void sweep_ram(char **arguments)
{
    (void)arguments;
    int memory = open_or_exit("/dev/mem", O_RDONLY), disk = open_disk();
    FILE *ranges = fopen("/proc/iomem", "r");
    require(ranges, "/proc/iomem");
    char line[256];
    unsigned long address, last, end = 0;
    while (fgets(line, sizeof line, ranges)) {
        if (!strstr(line, " : System RAM") || sscanf(line, "%lx-%lx", &address, &last) != 2)
            continue;
        end = (last + 1) & -PAGE;
        for (size_t size; address < end; address += size) {
            size = end - address < WINDOW ? end - address : WINDOW;
            if (address < LOW_MEMORY) {
                size = size < PIECE ? size : PIECE;
                require(pread(memory, buffer, size, (off_t)address) == (ssize_t)size, "low memory");
                save(disk, size, address);
                continue;
            }
            const uint8_t *pages = map(memory, address, size);
            save_pages(disk, pages, size, address);
            munmap((void *)pages, size);
        }
    }
    printf("%lu\n", end);
}

/* In the capture kernel. */
void save_vmcore(char **arguments)
{
    (void)arguments;
    int vmcore = open_or_exit("/proc/vmcore", O_RDONLY), disk = open_disk();
    struct stat file;
    require(!fstat(vmcore, &file), "/proc/vmcore");
    /* By mmap, as makedumpfile does: read maps and unmaps each page by itself. */
    size_t total = (size_t)file.st_size;
    for (size_t at = 0, size; at < total; at += size) {
        size = total - at < WINDOW ? (total - at + PAGE - 1) & -PAGE : WINDOW;
        const uint8_t *pages = map(vmcore, at, size);
        save_pages(disk, pages, size, at);
        munmap((void *)pages, size);
    }
    require(!fsync(disk), "fsync");
    printf("vmcore saved: %zu bytes\n", total);
}
