#include "address_space.h"

#include <errno.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "gate.h"
#include "regions.h"
#include "results.h"
#include "secret_memory.h"
#include "system.h"
#include "threads.h"

/* The kernel puts nothing of its own accord from 16 to 40 TiB. */
#define LOWEST ((uintptr_t)16 << 40)
#define RANDOM_RANGE ((uintptr_t)8 << 40)
#define RANGE ((uintptr_t)16 << 40)
#define GAP ((uintptr_t)1 << 20) /* between mappings, so that an overrun faults */
#define READ_WRITE (PROT_READ | PROT_WRITE)

/* In ordinary memory: it has only addresses, and a fork must copy it as usual. */
static struct bookkeeping {
    uintptr_t window, start;
    long program_break;
    bool has_warned;
    size_t count;
    struct extent {
        uintptr_t start, end;
    } extents[MAX_REGIONS]; /* in order */
    struct regions regions;
    void *resumption[5];
    _Alignas(16) char child_stack[64 * 1024];
} *books;

static uintptr_t whole_pages(uintptr_t size)
{
    return (size + PAGE_BYTES - 1) & -PAGE_BYTES;
}

void make_memory_secret(void)
{
    uintptr_t place;
    system_random(&place, sizeof place);
    place = LOWEST + (place % RANDOM_RANGE & -GAP);
    size_t size = whole_pages(sizeof *books) + THREAD_BOOKS_SIZE;
    if (SYSTEM(mmap, place, size, READ_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE,
               -1) < 0)
        stop("cannot map memory");
    books = (struct bookkeeping *)place;
    threads_init((char *)books + whole_pages(sizeof *books));
    books->window = place + size + GAP;
    books->start = books->window + WINDOW_SIZE + GAP;
    books->program_break = gate(SYS_brk, (long[6]){0});
    if (!has_secret_memory())
        return;
    find_ordinary_regions(&books->regions);
    if (!copy_regions(&books->regions, books->window))
        stop("there is no secret memory for its globals: raise `ulimit -l`");
    adopt_regions(&books->regions);
    SYSTEM(close, books->regions.fd);
}

long fixed_break(void)
{
    return books->program_break;
}

/* Replaces `removed` extents at an index by so many new ones, which the caller fills in. */
static struct extent *splice(size_t at, size_t removed, size_t added)
{
    if (books->count + added - removed > MAX_REGIONS)
        stop("there are too many mappings");
    struct extent *first = &books->extents[at];
    memmove(first + added, first + removed, (books->count - at - removed) * sizeof *first);
    books->count += added - removed;
    return first;
}

/* Notes a range as free or as used. */
static void mark(uintptr_t start, uintptr_t end, bool is_used)
{
    size_t first = 0, last;
    while (first < books->count && books->extents[first].end <= start)
        first++;
    for (last = first; last < books->count && books->extents[last].start < end;)
        last++;
    struct extent parts[3];
    size_t count = 0;
    if (first < last && books->extents[first].start < start)
        parts[count++] = (struct extent){books->extents[first].start, start};
    if (is_used)
        parts[count++] = (struct extent){start, end};
    if (first < last && books->extents[last - 1].end > end)
        parts[count++] = (struct extent){end, books->extents[last - 1].end};
    memcpy(splice(first, last - first, count), parts, count * sizeof *parts);
}

static uintptr_t free_address(size_t size)
{
    uintptr_t address = books->start;
    for (const struct extent *used = books->extents; used < books->extents + books->count; used++) {
        if (used->start >= address + size + GAP)
            break;
        if (used->end + GAP > address)
            address = used->end + GAP;
    }
    return address + size <= books->start + RANGE ? address : 0;
}

static long fill_from_file(long address, size_t size, long fd, long offset)
{
    for (size_t done = 0; done < size;) {
        long count = SYSTEM(pread64, fd, address + (long)done, size - done, offset + (long)done);
        if (count == 0 || (count < 0 && count != -EINTR))
            return count;
        done += count > 0 ? (size_t)count : 0;
    }
    return 0;
}

static long map_secretly(const long call[6], size_t size)
{
    int fd = secret_file(size);
    long flags = MAP_SHARED | (call[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE));
    long result = fd < 0 ? fd : SYSTEM(mmap, call[0], size, call[2], flags, fd);
    if (fd >= 0) /* root could borrow an open descriptor and map the pages too */
        SYSTEM(close, fd);
    if (result == -EAGAIN) {
        if (!books->has_warned)
            warn("secret memory has run out: raise `ulimit -l`");
        books->has_warned = true;
        return -ENOMEM;
    }
    long error =
        result < 0 || call[3] & MAP_ANONYMOUS ? 0 : fill_from_file(result, size, call[4], call[5]);
    if (error)
        SYSTEM(munmap, result, size);
    return error ? error : result;
}

long map_memory(const long arguments[6])
{
    long call[6];
    memcpy(call, arguments, sizeof call);
    size_t size = whole_pages((size_t)call[1]);
    long type = call[3] & MAP_TYPE;
    if (!call[1] || (type != MAP_PRIVATE && type != MAP_SHARED && type != MAP_SHARED_VALIDATE))
        return -EINVAL;
    if (!size || size > RANGE)
        return -ENOMEM;
    bool is_secret = has_secret_memory() && type == MAP_PRIVATE &&
                     (call[3] & MAP_ANONYMOUS || call[2] & PROT_WRITE);
    threads_lock();
    if (!(call[3] & (MAP_FIXED | MAP_FIXED_NOREPLACE))) {
        call[0] = (long)free_address(size);
        call[3] |= MAP_FIXED_NOREPLACE;
    }
    long result = !call[0]    ? -ENOMEM
                  : is_secret ? map_secretly(call, size)
                              : checked_call(SYS_mmap, call);
    if (result >= 0)
        mark((uintptr_t)call[0], (uintptr_t)call[0] + size, true);
    threads_unlock();
    return result;
}

long unmap_memory(const long call[6])
{
    threads_lock();
    long result = checked_call(SYS_munmap, call);
    if (!result)
        mark((uintptr_t)call[0], (uintptr_t)call[0] + whole_pages((size_t)call[1]), false);
    threads_unlock();
    return result;
}

/* The child's first act, on a stack of its own: so far it shares all others with its parent. */
static _Noreturn void leave_parent(struct bookkeeping *own)
{
    adopt_regions(&own->regions);
    __builtin_longjmp(own->resumption, 1);
}

static __attribute__((noinline)) long start_child(long flags, pid_t *child_id)
{
    struct regions *regions = &books->regions;
    regions->count = 0;
    regions->fd = -1;
    if (has_secret_memory() &&
        !(find_secret_regions(regions) && copy_regions(regions, books->window)))
        return -ENOMEM;
    /* One word more leaves the stack aligned as a function expects. */
    char *top = books->child_stack + sizeof books->child_stack - sizeof(long);
    struct birth *birth = (struct birth *)top - 1;
    *birth = (struct birth){gate_resume, .rdi = (long)books, .rip = (long)leave_parent};
    long child = SYSTEM(clone, flags & ~CLONE_CHILD_SETTID, birth, 0, child_id);
    if (regions->fd >= 0)
        SYSTEM(close, regions->fd);
    return child;
}

long fork_with_own_memory(long flags, pid_t *child_id)
{
    threads_lock();
    threads_pause_others();
    /* The copy has this frame as it is now, and the child goes on from there. */
    if (__builtin_setjmp(books->resumption)) {
        if (books->regions.fd >= 0)
            SYSTEM(close, books->regions.fd);
        if (flags & CLONE_CHILD_SETTID)
            *child_id = (pid_t)SYSTEM(gettid, 0);
        threads_forget_others();
        threads_unlock();
        return 0;
    }
    long child = start_child(flags, child_id);
    threads_resume_others();
    threads_unlock();
    return child;
}
