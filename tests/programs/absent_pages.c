/*
 * absent_pages STATE USE: tries a transaction that makes this use of a page. It prints whether that
 * commits at first, with the page in this state, and after a touch from outside.
 */
#include <immintrin.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "../../native/core/touch.h"

#define PAGE 4096
#define TRIES 20
#define RET 0xc3
#define DONTNEED_LOCKED 24

static char *page;
static const char *state;
static enum { READ, WRITE, RUN } use;

static void use_page(void)
{
    if (use == READ)
        (void)*(volatile char *)page;
    else if (use == WRITE)
        *(volatile char *)page = 1;
    else
        ((void (*)(void))page)();
}

static const char *outcome(void)
{
    for (int try = 0; try < TRIES; try++) {
        if (_xbegin() == _XBEGIN_STARTED) {
            use_page();
            _xend();
            return "commits";
        }
    }
    return "aborts";
}

static int is(const char *name)
{
    return !strcmp(state, name);
}

static void map_page(void)
{
    int fd = is("secret") ? (int)syscall(SYS_memfd_secret, 0) : memfd_create("page", 0);
    int flags = is("file") ? MAP_PRIVATE : is("secret") || use == RUN ? MAP_SHARED : 0;
    if (ftruncate(fd, PAGE) || (use == RUN && write(fd, &(char){(char)RET}, 1) != 1))
        exit(2);
    page = mmap(NULL, PAGE, PROT_READ | (use == RUN ? PROT_EXEC : PROT_WRITE),
                flags ?: MAP_PRIVATE | MAP_ANONYMOUS, flags ? fd : -1, 0);
}

static void change_state(void)
{
    int child_lives[2];
    /* Its pages are locked. Before Linux 5.18, only a child is without them. */
    if (is("secret") && madvise(page, PAGE, DONTNEED_LOCKED) && fork())
        exit(wait(NULL) < 0);
    if (!is("forked"))
        madvise(page, PAGE, MADV_DONTNEED);
    if (is("zero") || is("file"))
        touch_to_read(page, page + 1);
    if (is("forked") && !pipe(child_lives) && !fork()) {
        close(child_lives[1]);
        _exit((int)read(child_lives[0], &(char){0}, 1));
    }
}

int main(int argc, char **argv)
{
    extern const char __executable_start[], __etext[];
    if (argc != 3)
        return 2;
    state = argv[1];
    use = !strcmp(argv[2], "read") ? READ : !strcmp(argv[2], "write") ? WRITE : RUN;
    map_page();
    use_page();
    touch_to_read(__executable_start, __etext);
    const char *before = outcome();
    change_state();
    touch_to_read(__executable_start, __etext);
    const char *changed = outcome();
    if (use == WRITE)
        touch_to_write(page, page + 1);
    else
        touch_to_read(page, page + 1);
    printf("%s %s %s\n", before, changed, outcome());
    return 0;
}
