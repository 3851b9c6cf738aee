/* Reads the guest's memory as root, and writes it to the disk, which is a file on the host. */
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "agent.h"

#define PAGE 4096
#define MAX_PAGES 16
#define PIECE (256 * 1024)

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

/* The disk starts out as zeros. */
static void save_unless_zeros(int disk, size_t size, uint64_t offset)
{
    if (buffer[0] || memcmp(buffer, buffer + 1, size - 1))
        save(disk, size, offset);
}

static const uint8_t *map(int memory, uint64_t address, size_t size)
{
    const uint8_t *pages = mmap(NULL, size, PROT_READ, MAP_SHARED, memory, (off_t)address);
    require(pages != MAP_FAILED, "mmap of /dev/mem");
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

/* By mmap, which unlike read also reaches memfd_secret pages. Prints where RAM ends. */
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
            size = end - address < PIECE ? end - address : PIECE;
            const uint8_t *pages = map(memory, address, size);
            memcpy(buffer, pages, size);
            munmap((void *)pages, size);
            save_unless_zeros(disk, size, address);
        }
    }
    printf("%lu\n", end);
}

/* In the capture kernel. */
void save_vmcore(char **arguments)
{
    (void)arguments;
    int vmcore = open_or_exit("/proc/vmcore", O_RDONLY), disk = open_disk();
    size_t total = 0;
    for (ssize_t got; (got = read(vmcore, buffer, PIECE)) != 0; total += (size_t)got) {
        require(got > 0, "reading /proc/vmcore");
        save_unless_zeros(disk, ((size_t)got + PAGE - 1) & -PAGE, total);
    }
    require(!fsync(disk), "fsync");
    printf("vmcore saved: %zu bytes\n", total);
}
